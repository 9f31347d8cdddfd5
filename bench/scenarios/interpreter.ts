/** The first `runCode` of a pooled code interpreter, against its later ones. */
import { Sandbox } from "@e2b/code-interpreter";
import { median } from "../../src/bench/statistics.ts";
import { until } from "../../test/support/deadlines.ts";
import { Glovebox } from "../glovebox.ts";
import { quieten, record, type Series } from "../sampling.ts";
import { type Bench, type Result, target } from "../scenario.ts";

const TEMPLATE = "code-interpreter-v1";
const POOL = 2;
const LATER_CELLS = 10;
const FILL_LIMIT_MS = 300_000;

async function timeCell(sandbox: Sandbox): Promise<number> {
  const startedAt = performance.now();
  const { text } = await sandbox.runCode("1+1");
  if (text !== "2") throw new Error(`1+1 gave ${text}.`);
  return performance.now() - startedAt;
}

export async function* interpreter({ quick, signal, runtime }: Bench): AsyncIterable<Result> {
  await using glovebox = await Glovebox.start({ pool: 0, runtime });
  const { server } = glovebox;
  await server.api("POST", "/pulls", { json: { templateID: TEMPLATE }, signal });
  const headers = server.operatorOf();
  const set = await server.api("PUT", `/pools/${TEMPLATE}`, { headers, json: { min: POOL } });
  if (set.status !== 200) throw new Error(`Setting the pool failed: ${JSON.stringify(set.body)}`);
  const pool = async (): Promise<{ ready: number; misses: number }> =>
    (await server.api("GET", "/pools")).body.find(
      ({ templateID }: { templateID: string }) => templateID === TEMPLATE,
    );

  const series: Series = {};
  // The first sandbox only warms up the SDK and the server.
  for (let taken = -1; taken < (quick ? 4 : 30); taken++) {
    signal.throwIfAborted();
    await until("a full pool", async () => (await pool()).ready === POOL, FILL_LIMIT_MS);
    await quieten();
    const startedAt = performance.now();
    const sandbox = await Sandbox.create(server.sdk);
    const figures = taken < 0 ? {} : series;
    record(figures, { first: await timeCell(sandbox), "create and first": performance.now() - startedAt });
    for (let count = 0; count < LATER_CELLS; count++) record(figures, { later: await timeCell(sandbox) });
    await sandbox.kill();
  }
  yield {
    title: "Code interpreter",
    unit: "ms for runCode('1+1')",
    series,
    notes: [`Pool of ${POOL}, with ${(await pool()).misses} misses. It refills while the cells run.`],
    targets: [target("first's p50 / later ones' p50", median(series.first) / median(series.later), "≤", 3)],
  };
}
