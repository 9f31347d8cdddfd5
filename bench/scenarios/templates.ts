/** A rebuild in which nothing has changed, and time to first output from a large template. */
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Template } from "e2b";
import { median } from "../../src/bench/statistics.ts";
import { until } from "../../test/support/deadlines.ts";
import { Glovebox } from "../glovebox.ts";
import { type Contender, interleave, record, type Series, warmUp } from "../sampling.ts";
import { type Bench, type Result, target } from "../scenario.ts";

const POOL = 4;
const UPLOAD_LIMIT_MS = 600_000;

/** A small project that needs no network: a virtual environment, and a C++ program to compile. */
export async function* rebuild({ quick, signal, runtime }: Bench): AsyncIterable<Result> {
  await using glovebox = await Glovebox.start({ pool: 0, runtime });
  const fileContextPath = mkdtempSync(join(tmpdir(), "glovebox-bench-"));
  const series: Series = {};
  try {
    for (let round = 0; round < (quick ? 2 : 5); round++) {
      signal.throwIfAborted();
      const program = `#include <iostream>\nint main() { std::cout << ${round}; }\n`;
      writeFileSync(join(fileContextPath, "main.cpp"), program);
      const template = Template({ fileContextPath })
        .fromBaseImage()
        .setWorkdir(`/srv/app-${round}`)
        .runCmd("python3 -m venv venv")
        .copy("main.cpp", "./")
        .runCmd("g++ -O2 -o main main.cpp && ./main");
      for (const label of ["first build", "rebuild"]) {
        const startedAt = performance.now();
        await Template.build(template, `app-${round}`, glovebox.server.sdk);
        record(series, { [label]: performance.now() - startedAt });
      }
    }
  } finally {
    rmSync(fileContextPath, { recursive: true });
  }
  yield {
    title: "Template.build of four steps",
    unit: "ms",
    series,
    notes: [],
    targets: [
      target("rebuild / first build", median(series.rebuild) / median(series["first build"]), "≤", 0.05),
    ],
  };
}

export async function* large({ quick, signal, runtime }: Bench): AsyncIterable<Result> {
  const megabytes = quick ? 200 : 2000;
  const label = `${megabytes} MB template`;
  await using glovebox = await Glovebox.start({ pool: 0, runtime });
  const { server } = glovebox;
  const fill = `mkdir /usr/share/data && cd /usr/share/data && head -c ${megabytes / 2}MB /dev/urandom | split -b 100kB -a 4`;
  const template = Template()
    .fromBaseImage()
    .runCmd(fill, { user: "root" })
    .runCmd(`head -c ${megabytes / 2}MB /dev/urandom > weights`);
  await Template.build(template, "large", { ...server.sdk, memoryMB: 512 });
  const isUploaded = async (): Promise<boolean> => (await server.api("GET", "/templates/large")).body.durable;
  await until("the template's upload", isUploaded, UPLOAD_LIMIT_MS);

  for (const size of [0, POOL]) {
    const headers = server.operatorOf();
    for (const name of ["base", "large"])
      await server.api("PUT", `/pools/${name}`, { headers, json: { min: size } });
    const settle = async (): Promise<void> => {
      await until("the pools to fill", () => isSettled(glovebox, size));
    };
    const startsFrom = (figure: string, name: string): Contender => ({
      async sample() {
        const { sandbox, firstOutputMs } = await glovebox.firstOutput(name);
        await sandbox.kill();
        return { [figure]: firstOutputMs };
      },
      settle,
    });
    const contenders = [startsFrom("base", "base"), startsFrom(label, "large")];
    await warmUp(contenders, 5, signal);
    const { series, pace } = await interleave(contenders, {
      samples: quick ? 10 : 100,
      perRound: 5,
      perSecond: 6,
      signal,
    });
    yield {
      title: `From a large template, ${size > 0 ? "pooled" : "with the pool off"}`,
      unit: "ms to first output",
      series,
      notes: [pace],
      targets: [target(`${label} / base`, median(series[label]) / median(series.base), "≤", 1.2)],
    };
  }
}

async function isSettled({ server }: Glovebox, size: number): Promise<boolean> {
  const pools: { ready: number }[] = (await server.api("GET", "/pools")).body;
  return pools.every(({ ready }) => ready === size) && server.sandboxFolders().length === 2 * size;
}
