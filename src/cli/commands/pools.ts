/** Declares the commands that have templates ready ahead: `pull` and `warm`. */
import { type Command, InvalidArgumentError, Option } from "commander";
import type { Home } from "../../home.ts";
import { count, positiveInteger, positiveNumber } from "../flags.ts";
import type { PullOptions } from "../pull.ts";
import type { WarmOptions } from "../warm.ts";
import { listCommand, teamCommand } from "./team.ts";

/** A quarter of the pulls that a team may have under way, so that its creates still get theirs. */
const MAX_JOBS = 64;

function jobCount(text: string): number {
  const jobs = positiveInteger(text);
  if (jobs > MAX_JOBS) throw new InvalidArgumentError(`Expected ${MAX_JOBS} at most.`);
  return jobs;
}

export function addPoolCommands(program: Command, home: Home): void {
  teamCommand(
    program,
    "pull [references...]",
    "fetch images, or build built-in templates, ahead of their use",
  )
    .option("--file <list>", 'read more from a file, one on each line, or with "-" from stdin')
    .option("--jobs <count>", "how many at once", jobCount, 4)
    .option("--missing", "ask no registry about an image that is here")
    .action(async (references: string[], options: PullOptions) => {
      process.exitCode = await (await import("../pull.ts")).pull(home, references, options);
    });

  listCommand(
    program,
    "warm [template]",
    "keep sandboxes of a template or an image waiting, or list the pools",
  )
    .option("--lane <name>", "the lane of the pool (default: that of a create which names none)")
    .option("--min <count>", "how many it always keeps (default: 1)", count)
    .option("--max <count>", "how far it grows with demand (default: the minimum)", count)
    .option("--p90 <ms>", "double it while the 90th percentile of waits is longer", positiveNumber)
    .option("--idle <seconds>", "halve it each time it goes unused this long (default: 300)", positiveInteger)
    .addOption(new Option("--unset", "forget its settings").conflicts(["min", "max", "p90", "idle"]))
    .action(async (template: string | undefined, options: WarmOptions) =>
      (await import("../warm.ts")).warm(home, template, options),
    );
}
