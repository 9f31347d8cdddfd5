/** Runs the chosen scenarios and reports them. A missed target is a result; only a failure gives a bad status. */
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { Argument, Command } from "commander";
import { summarise } from "../src/bench/statistics.ts";
import { STOP_SIGNALS } from "../src/cli/exit.ts";
import { findRuntime } from "../src/lanes/container/runtime.ts";
import { startBareRuntime } from "./baselines/bare-runtime.ts";
import { Floor, startBareBash, startNullServer } from "./baselines/floor.ts";
import { describeMachine } from "./machine.ts";
import { formatResult, formatTargets } from "./report.ts";
import type { Result } from "./scenario.ts";
import { audit } from "./scenarios/audit.ts";
import { burst } from "./scenarios/burst.ts";
import { cluster, placement } from "./scenarios/cluster.ts";
import { cold } from "./scenarios/cold.ts";
import { command } from "./scenarios/command.ts";
import { connect } from "./scenarios/connect.ts";
import { fork } from "./scenarios/fork.ts";
import { help } from "./scenarios/help.ts";
import { idle } from "./scenarios/idle.ts";
import { installs } from "./scenarios/installs.ts";
import { interpreter } from "./scenarios/interpreter.ts";
import { isolate } from "./scenarios/isolate.ts";
import { gvisor, microvm } from "./scenarios/lanes.ts";
import { pool } from "./scenarios/pool.ts";
import { recording } from "./scenarios/recording.ts";
import { restore } from "./scenarios/restore.ts";
import { resume } from "./scenarios/resume.ts";
import { revocation } from "./scenarios/revocation.ts";
import { secret } from "./scenarios/secret.ts";
import { snapshot } from "./scenarios/snapshot.ts";
import { sustained } from "./scenarios/sustained.ts";
import { large, rebuild } from "./scenarios/templates.ts";
import { throughput } from "./scenarios/throughput.ts";
import { transfer } from "./scenarios/transfer.ts";
import { usage } from "./scenarios/usage.ts";
import { makeScratch } from "./scratch.ts";

const SCENARIOS = {
  pool,
  cold,
  burst,
  command,
  transfer,
  throughput,
  connect,
  secret,
  installs,
  resume,
  restore,
  snapshot,
  fork,
  rebuild,
  large,
  interpreter,
  idle,
  sustained,
  recording,
  usage,
  audit,
  revocation,
  gvisor,
  microvm,
  isolate,
  cluster,
  placement,
  help,
};
type Name = keyof typeof SCENARIOS;
const NAMES = Object.keys(SCENARIOS) as Name[];
const INTERRUPTED_STATUS = 130;

interface Flags {
  quick: boolean;
  json?: string;
  runtime?: string;
}

function toJson({ series, ...rest }: Result): object {
  const figures = Object.entries(series).map(([name, values]) => ({ name, ...summarise(values), values }));
  return { ...rest, figures };
}

async function run(names: Name[], { quick, json, ...flags }: Flags, signal: AbortSignal): Promise<void> {
  const runtime = await findRuntime(flags.runtime);
  const machine = describeMachine(runtime.version);
  console.log(Object.values(machine).join("\n"));
  if (quick) console.log("Quick run: too few samples for a verdict.");

  using floorFolder = makeScratch();
  using runtimeFolder = makeScratch();
  await using nullServer = await startNullServer(floorFolder.path);
  await using bash = await startBareBash(floorFolder.path);
  await using bareRuntime = await startBareRuntime(runtimeFolder.path, runtime);
  const floor = new Floor(nullServer.firstMessage, bash);

  const results: Result[] = [];
  for (const name of names) {
    signal.throwIfAborted();
    for await (const result of SCENARIOS[name]({
      quick,
      signal,
      runtime: runtime.program,
      floor,
      bareRuntime,
    })) {
      results.push(result);
      console.log(formatResult(result));
      // Written each time, so that a later failure loses nothing.
      if (json) writeFileSync(json, `${JSON.stringify({ machine, quick, results: results.map(toJson) })}\n`);
    }
  }
  if (names.length > 1) console.log(formatTargets(results));
}

const program = new Command("npm run bench --")
  .addArgument(new Argument("[scenarios...]", "which to run").choices(NAMES).default(NAMES, "all"))
  .option("--quick", "take few samples, with small sizes", false)
  .option("--json <file>", "also write the results, with every sample", (path) =>
    resolve(process.env.INIT_CWD ?? "", path),
  )
  .option("--runtime <program>", "crun or runc (default: the first on the PATH)")
  .parse();

const interruption = new AbortController();
for (const signal of STOP_SIGNALS) process.on(signal, () => interruption.abort());
interruption.signal.addEventListener("abort", () => console.error("\nStopping, and removing the sandboxes."));
// A closed pipe or terminal must not end the process before it has cleaned up.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => interruption.abort());

try {
  await run(program.processedArgs[0], program.opts(), interruption.signal);
} catch (error) {
  const isInterruption = error instanceof Error && error.name === "AbortError" && interruption.signal.aborted;
  if (!isInterruption) console.error(error);
  process.exitCode = isInterruption ? INTERRUPTED_STATUS : 1;
}
