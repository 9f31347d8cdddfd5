/** Declares the commands that work on a sandbox. */
import { type Command, Option } from "commander";
import type { Home } from "../../home.ts";
import type { CopyOptions } from "../copy/copy.ts";
import { collectMount, collectPair, count, momentParser, positiveInteger, seconds } from "../flags.ts";
import type { ExecOptions, ShellOptions } from "../sandbox/exec.ts";
import type { ListSandboxesOptions } from "../sandbox/inspect.ts";
import type { CreateOptions, ForkOptions, PauseOptions, TimeoutOptions } from "../sandbox/lifecycle.ts";
import type { LogsOptions } from "../sandbox/logs.ts";
import type { TopOptions } from "../sandbox/top.ts";
import type { TeamOptions } from "../team-client.ts";
import {
  STORED_SECRET,
  TIME_LIMIT,
  withCreationFlags,
  withUserFlags,
  withVariableFlags,
} from "./creation.ts";
import { sandboxCommand, TEAM_OF_SANDBOX, teamCommand } from "./declare.ts";
import { withExamples } from "./examples.ts";

const lifecycle = () => import("../sandbox/lifecycle.ts");

const timeout = (meaning: string): Option =>
  new Option("--timeout <duration>", `${meaning}, in seconds or as 30m or 2h (default: 5m)`).argParser(
    seconds,
  );
const allTeams = (): Option => new Option("--all-teams", "of every team, for the operator").conflicts("team");

function withProcessFlags(command: Command): Command {
  return withUserFlags(withVariableFlags(command));
}

export function addSandboxCommands(program: Command, home: Home): void {
  withCreationFlags(
    teamCommand(program, "create", "create a sandbox, and print its id", [
      "glovebox create --name dev --timeout 2h",
      "glovebox create --template python:3.13 --env-file .env --allow pypi.org",
      "glovebox create --name notes --persistent --idle-timeout 10m -v data:/mnt/data",
    ]),
  )
    .option("--name <name>", "a name to use in place of the id; a sandbox that has it is resumed and reused")
    .addOption(timeout("when it ends").conflicts("persistent"))
    .option("--persistent", "give it no time limit, and keep its files through a reboot")
    .option(
      "--idle-timeout <duration>",
      "end it, or pause a persistent one, once it is idle this long",
      seconds,
    )
    .option("--metadata <KEY=VALUE>", "label it (repeatable)", collectPair)
    .option("-v, --volume <NAME:PATH[:ro]>", "mount a volume (repeatable)", collectMount)
    .option(...STORED_SECRET)
    .action(async (options: CreateOptions) => (await lifecycle()).create(home, options));

  teamCommand(program, "ls", "list the sandboxes, newest first", [
    "glovebox ls",
    "glovebox ls --all --metadata job=nightly",
    "glovebox kill $(glovebox ls -q --state paused)",
  ])
    .alias("ps")
    .option("-a, --all", "with the last 100 that have ended")
    .addOption(new Option("-q, --quiet", "print only the ids").conflicts("json"))
    .addOption(
      new Option("--state <state>", "only those in this state").choices(["running", "paused", "ended"]),
    )
    .option("--template <name>", "only those that started from this")
    .option("--metadata <KEY=VALUE>", "only those with this label (repeatable)", collectPair)
    .addOption(allTeams())
    .action(async (options: ListSandboxesOptions) =>
      (await import("../sandbox/inspect.ts")).list(home, options),
    );

  sandboxCommand(program, "inspect <sandbox>", "describe a sandbox, or say why it ended", [
    "glovebox inspect dev",
    "glovebox inspect s3f9c --json",
  ]).action(async (sandbox: string, options: TeamOptions) =>
    (await import("../sandbox/inspect.ts")).inspect(home, sandbox, options),
  );

  withProcessFlags(
    sandboxCommand(program, "exec <sandbox> <command...>", "run a command in a sandbox", [
      "glovebox exec dev ls -l",
      "glovebox exec -it -u root dev bash",
      "glovebox exec -d -w /srv dev python3 -m http.server 3000",
      "tar -c src | glovebox exec -i dev tar -x",
    ]),
  )
    .option("-i, --interactive", "give it your stdin")
    .addOption(new Option("-t, --tty", "give it a terminal").conflicts("json"))
    .addOption(
      new Option("-d, --detach", "leave it running, and print its pid").conflicts(["interactive", "tty"]),
    )
    .option(...TIME_LIMIT)
    .passThroughOptions()
    .action(async (sandbox: string, argv: string[], options: ExecOptions) => {
      process.exitCode = await (await import("../sandbox/exec.ts")).exec(home, sandbox, argv, options);
    });

  withProcessFlags(
    withExamples(program.command("shell <sandbox>"), [
      "glovebox shell dev",
      "glovebox shell --user root dev",
    ]).description("open a shell in a sandbox"),
  )
    .option(...TEAM_OF_SANDBOX)
    .action(async (sandbox: string, options: ShellOptions) => {
      process.exitCode = await (await import("../sandbox/exec.ts")).shell(home, sandbox, options);
    });

  sandboxCommand(program, "cp", "copy files and folders to or from a sandbox", [
    "glovebox cp ./app dev:           # the folder, into the working folder",
    "glovebox cp ./app/. dev:/tmp/src # what is in it",
    "glovebox cp dev:dist ./out",
    "glovebox cp dev:dist - | gzip > dist.tar.gz",
  ])
    .argument("<source>", 'SANDBOX:PATH, a path of this machine, or "-" for a tar on stdin')
    .argument("<destination>", 'likewise, or "-" for a tar on stdout')
    .option("-u, --user <name>", "the user inside the sandbox, who owns what is copied in")
    .option("-L, --follow-link", "if the source is a link, copy what it leads to")
    .action(async (source: string, destination: string, options: CopyOptions) =>
      (await import("../copy/copy.ts")).copy(home, source, destination, options),
    );

  sandboxCommand(
    program,
    "logs <sandbox>",
    "print what a sandbox's commands printed, also after it has ended",
    ["glovebox logs -f dev", "glovebox logs --tail 20 --timestamps s3f9c"],
  )
    .option("-f, --follow", "go on until the sandbox ends")
    .option("-n, --tail <lines>", "begin with only the last lines", count)
    .option("--since <when>", "a duration ago such as 10m, a day, or a time", momentParser(-1))
    .option("--pid <pid>", "only this command", positiveInteger)
    .option("-t, --timestamps", "put the time before each line")
    .action(async (sandbox: string, options: LogsOptions) => {
      process.exitCode = await (await import("../sandbox/logs.ts")).logs(home, sandbox, options);
    });

  teamCommand(program, "top [sandbox]", "watch the sandboxes' CPU and memory, or list one's processes", [
    "glovebox top",
    "glovebox top dev",
  ])
    .option("--no-stream", "print once, as it does to a pipe")
    .addOption(allTeams())
    .action(async (sandbox: string | undefined, options: TopOptions) =>
      sandbox === undefined
        ? (await import("../sandbox/top.ts")).top(home, options)
        : (await import("../sandbox/processes.ts")).listProcesses(home, sandbox, options),
    );

  sandboxCommand(program, "pause <sandboxes...>", "freeze sandboxes, which then have no time limit", [
    "glovebox pause dev",
    "glovebox pause --no-memory dev ci",
  ])
    .option("--no-memory", "keep only their files, and free their memory")
    .action(async (sandboxes: string[], options: PauseOptions) => {
      process.exitCode = await (await lifecycle()).pause(home, sandboxes, options);
    });

  sandboxCommand(program, "resume <sandboxes...>", "resume paused sandboxes, or give running ones longer", [
    "glovebox resume dev",
    "glovebox resume --timeout 2h dev",
  ])
    .addOption(timeout("the least time that each then has"))
    .action(async (sandboxes: string[], options: TimeoutOptions) => {
      process.exitCode = await (await lifecycle()).resume(home, sandboxes, options);
    });

  sandboxCommand(program, "fork <sandbox>", "start copies of a running sandbox, and print their ids", [
    "glovebox fork dev",
    "glovebox fork --count 8 --timeout 30m dev",
  ])
    .option("-n, --count <count>", "how many (default: 1)", positiveInteger)
    .addOption(timeout("when they end"))
    .option("--memory", "fail unless its processes can be copied too")
    .option("--no-memory", "copy only its files")
    .action(async (sandbox: string, options: ForkOptions) => {
      process.exitCode = await (await lifecycle()).fork(home, sandbox, options);
    });

  sandboxCommand(program, "kill <sandboxes...>", "end sandboxes now", [
    "glovebox kill dev s3f9c",
    "glovebox kill $(glovebox ls -q)",
  ])
    .alias("rm")
    .action(async (sandboxes: string[], options: TeamOptions) => {
      process.exitCode = await (await lifecycle()).kill(home, sandboxes, options);
    });
}
