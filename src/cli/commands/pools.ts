/** Declares the commands that have templates ready ahead: `pull` and `warm`, with their groups. */
import { type Command, InvalidArgumentError, Option } from "commander";
import type { Home } from "../../home.ts";
import { count, positiveInteger, positiveNumber } from "../flags.ts";
import type { PullOptions } from "../pull.ts";
import type { WarmOptions } from "../warm.ts";
import { teamCommand } from "./declare.ts";

/** A quarter of the pulls that a team may have under way, so that its creates still get theirs. */
const MAX_JOBS = 64;

const LANE = ["--lane <name>", "the lane of the pool (default: that of a create which names none)"] as const;

function jobCount(text: string): number {
  const jobs = positiveInteger(text);
  if (jobs > MAX_JOBS) throw new InvalidArgumentError(`Expected ${MAX_JOBS} at most.`);
  return jobs;
}

export function addPoolCommands(program: Command, home: Home): void {
  const image = program.command("image").description("fetch OCI images, which then serve as templates");
  for (const [parent, pull] of [
    [image, "glovebox image pull"],
    [program, "glovebox pull"],
  ] as const)
    teamCommand(
      parent,
      "pull [references...]",
      "fetch images, or build built-in templates, ahead of their use",
      [`${pull} python:3.13-slim code-interpreter-v1`, `${pull} --file images.txt --jobs 8 --missing`],
    )
      .option("--file <list>", 'read more from a file, one on each line, or with "-" from stdin')
      .option("--jobs <count>", `how many at once, up to ${MAX_JOBS}`, jobCount, 4)
      .option("--missing", "ask no registry about an image that is here")
      .action(async (references: string[], options: PullOptions) => {
        process.exitCode = await (await import("../pull.ts")).pull(home, references, options);
      });

  const warm = async (template: string | undefined, options: WarmOptions): Promise<void> =>
    (await import("../warm.ts")).warm(home, template, options);

  const pool = program.command("pool").description("keep sandboxes waiting, so that a create is quick");
  teamCommand(pool, "ls", "list the pools, and how well each keeps up", ["glovebox pool ls"]).action(
    (options: WarmOptions) => warm(undefined, options),
  );
  withSizing(
    teamCommand(pool, "set <template>", "set the pool of a template or an image", [
      "glovebox pool set my-app --min 2 --max 16 --p90 50",
    ]),
  ).action(warm);
  teamCommand(pool, "unset <template>", "forget a pool's settings", ["glovebox pool unset my-app"])
    .option(...LANE)
    .action((template: string, options: WarmOptions) => warm(template, { ...options, unset: true }));

  withSizing(
    teamCommand(program, "warm [template]", 'short for "pool set", and with no template for "pool ls"', [
      "glovebox warm my-app --min 2",
      "glovebox warm",
    ]),
  )
    .addOption(new Option("--unset", "forget its settings").conflicts(["min", "max", "p90", "idle"]))
    .action(warm);
}

function withSizing(command: Command): Command {
  return command
    .option(...LANE)
    .option("--min <count>", "how many it always keeps (default: 1)", count)
    .option("--max <count>", "how far it grows with demand (default: the minimum)", count)
    .option("--p90 <ms>", "double it while the 90th percentile of waits is longer", positiveNumber)
    .option(
      "--idle <seconds>",
      "halve it each time it goes unused this long (default: 300)",
      positiveInteger,
    );
}
