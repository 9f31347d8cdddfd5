/** Declares `glovebox audit` and `glovebox replay`. */
import { type Command, Option } from "commander";
import type { Home } from "../../home.ts";
import type { AuditOptions, VerifyOptions } from "../audit.ts";
import { collect, momentParser, positiveInteger, positiveNumber } from "../flags.ts";
import type { ReplayOptions } from "../replay.ts";
import { TEAM_OF_SANDBOX } from "./declare.ts";
import { withExamples } from "./examples.ts";

const load = () => import("../audit.ts");

const TEAM = ["--team <name>", "one team, by its name or id (default: all)"] as const;

const ALWAYS_JSON = "as it does anyway";

function withFilters(command: Command): Command {
  return command
    .option(...TEAM)
    .option("--sandbox <sandbox>", "one sandbox's")
    .option("--key <key>", 'those of one key, by its id or name, or of "operator"')
    .option(
      "--type <type>",
      "a type such as command.ended, or a subject such as network (repeatable)",
      collect,
    )
    .option("--since <when>", "a duration ago such as 12h, a day, or a time", momentParser(-1))
    .addOption(
      new Option("--until <when>", "the same, and not included")
        .argParser(momentParser(-1))
        .conflicts("follow"),
    )
    .option("-f, --follow", "go on as events come");
}

export function addAuditCommands(program: Command, home: Home): void {
  const audit = program.command("audit").description("show who did what, and check that the record is whole");

  withFilters(
    withExamples(audit.command("ls", { isDefault: true }), [
      "glovebox audit --sandbox dev",
      "glovebox audit --type network --since 12h --follow",
    ]).description("print the latest events"),
  )
    .option("-n, --limit <count>", "how many", positiveInteger, 100)
    .option("--json", "print JSON Lines")
    .action(async (options: AuditOptions) => (await load()).listEvents(home, options));

  withFilters(
    withExamples(audit.command("export"), ["glovebox audit export > events.jsonl"]).description(
      "print all the events that match, as JSON Lines",
    ),
  )
    .option("--json", ALWAYS_JSON)
    .action(async (options: AuditOptions) => (await load()).exportEvents(home, options));

  withExamples(audit.command("verify"), ["glovebox audit verify --checkpoint checkpoint.json"])
    .description("check that no event was edited, removed or moved")
    .option(...TEAM)
    .option("--checkpoint <file>", 'also hold the ledger to what "audit checkpoint" printed earlier')
    .option("--json", "print JSON")
    .action(
      async (options: VerifyOptions) => void (process.exitCode = await (await load()).verify(home, options)),
    );

  withExamples(audit.command("checkpoint"), ["glovebox audit checkpoint > checkpoint.json"])
    .description("print a signed statement of how far the ledger has got, to keep on another machine")
    .option("--json", ALWAYS_JSON)
    .option(...TEAM)
    .action(async (options: VerifyOptions) => (await load()).printCheckpoint(home, options));

  withExamples(program.command("replay <sandbox>"), [
    "glovebox replay dev --speed 2",
    "glovebox replay s3f9c --asciicast > run.cast",
  ])
    .description("play what a sandbox's commands and terminals printed")
    .option(...TEAM_OF_SANDBOX)
    .option("--json", "print JSON: the recording as asciicast, or what was deleted")
    .option("--pid <pid>", "only this command", positiveInteger)
    .option("--speed <factor>", "play faster or slower", positiveNumber, 1)
    .option("--max-idle <seconds>", "shorten any longer silence", positiveNumber, 2)
    .addOption(
      new Option("--asciicast", "print the recording as asciicast, in place of playing it").conflicts([
        "speed",
        "maxIdle",
      ]),
    )
    .addOption(
      new Option("--delete", "delete the recording").conflicts(["asciicast", "pid", "speed", "maxIdle"]),
    )
    .action(async (sandbox: string, options: ReplayOptions) =>
      (await import("../replay.ts")).replay(home, sandbox, options),
    );
}
