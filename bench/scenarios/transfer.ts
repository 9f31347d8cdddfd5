/** A large file up and down, a command's large output, and what they cost the server in memory. */
import type { Sandbox } from "e2b";
import { countBytes, mibPerSecond } from "../../src/bench/byte-streams.ts";
import { figure, median } from "../../src/bench/statistics.ts";
import { Envd } from "../../test/support/envd.ts";
import { plainCopy } from "../baselines/plain-copy.ts";
import { startChild } from "../child-process.ts";
import { Glovebox } from "../glovebox.ts";
import { peakResidentMiB, residentMiB } from "../memory.ts";
import { randomStream } from "../random-stream.ts";
import { quieten, record, type Series } from "../sampling.ts";
import { type Bench, type Result, target } from "../scenario.ts";
import { makeScratch } from "../scratch.ts";

const FILE = "/home/user/copy";
const NO_TIME_LIMIT = { requestTimeoutMs: 0 };

async function copyThroughSdk({ files }: Sandbox, sizeMiB: number, signal: AbortSignal) {
  const up = await mibPerSecond(sizeMiB, async () => {
    await files.write(FILE, randomStream(sizeMiB, signal), NO_TIME_LIMIT);
    return (await files.getInfo(FILE)).size;
  });
  const down = await mibPerSecond(sizeMiB, async () =>
    countBytes(await files.read(FILE, { format: "stream", ...NO_TIME_LIMIT }), signal),
  );
  return { "glovebox: up": up, "glovebox: down": down };
}

/** The SDK keeps all of a command's output in one string, so this reads the Connect stream itself. */
async function* outputOf(url: string, sandbox: Sandbox, command: string): AsyncIterable<Uint8Array> {
  const envd = new Envd(url, sandbox.sandboxId, Reflect.get(sandbox, "envdAccessToken"));
  for await (const { event } of (await envd.start(command)).stream) {
    if (event?.data?.stdout) yield Buffer.from(event.data.stdout, "base64");
  }
}

export async function* transfer({ quick, signal, runtime }: Bench): AsyncIterable<Result> {
  const [sizeMiB, rounds] = quick ? [128, 1] : [1024, 3];
  using folder = makeScratch();
  await using copyServer = await startChild("copy-server", folder.path);
  await using glovebox = await Glovebox.start({ pool: 0, runtime });
  const { pid, url } = glovebox.server;

  const series: Series = {};
  let restingMiB: number | undefined;
  let peakMiB = 0;
  for (let round = 0; round < rounds; round++) {
    const { sandbox } = await glovebox.firstOutput();
    restingMiB ??= residentMiB(pid);
    const roundPeakMiB = await peakResidentMiB(pid, async () => {
      const output = outputOf(url, sandbox, `head -c ${sizeMiB}M /dev/zero`);
      record(series, { "glovebox: output": await mibPerSecond(sizeMiB, () => countBytes(output, signal)) });
      record(series, await copyThroughSdk(sandbox, sizeMiB, signal));
    });
    peakMiB = Math.max(peakMiB, roundPeakMiB);
    await sandbox.kill();
    await quieten(glovebox);
    record(series, await plainCopy(copyServer.firstMessage, folder.path, sizeMiB, signal));
  }

  const ratio = (way: string): number =>
    median(series[`glovebox: ${way}`]) / median(series[`plain Node: ${way}`]);
  yield {
    title: `${sizeMiB} MiB of file and of output`,
    unit: "MiB/s",
    series,
    notes: [
      `The server's RSS was ${figure(restingMiB!)} MiB before, and ${figure(peakMiB)} MiB at its peak.`,
    ],
    targets: [
      target("up / plain Node", ratio("up"), "≥", 0.5),
      target("down / plain Node", ratio("down"), "≥", 0.5),
      target("server's growth in MiB", peakMiB - restingMiB!, "<", 100),
    ],
  };
}
