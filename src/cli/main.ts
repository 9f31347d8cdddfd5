/** The command line. `scripts/launch.js` has made this process root if the command needs it. */
import { Command, CommanderError } from "commander";
import manifest from "../../package.json" with { type: "json" };
import { GloveboxError, hasCode, messageOf } from "../errors.ts";
import { locateHome } from "../home.ts";
import type { ServerOptions } from "../options.ts";
import { addServerFlags, collectVariable, positiveInteger, positiveNumber } from "./flags.ts";
import { EXIT } from "./exit.ts";
import type { RunOptions } from "./run.ts";

const home = locateHome();

// Each command is loaded when it is called, so that `run` does not wait for the server's libraries.
const program = new Command("glovebox")
  .description("Self-hosted sandboxes for AI agents, compatible with the E2B SDKs.")
  .addHelpText("after", `\nGLOVEBOX_HOME picks the data folder (now ${home.root}).`)
  .version(manifest.version)
  .enablePositionalOptions()
  .showHelpAfterError('(add "--help" for usage)')
  .exitOverride();

program
  .command("run")
  .description("run a command in a new sandbox, starting the server if none runs")
  .argument("<command...>", "the program and its arguments, passed as they are")
  .option("--template <name>", "the template to start from", "base")
  .option("--lane <name>", "how to isolate the sandbox")
  .option("--cpu <count>", "CPUs", positiveInteger)
  .option("--memory <MiB>", "memory limit", positiveInteger)
  .option("--disk <MiB>", "disk limit", positiveInteger)
  .option("-e, --env <NAME[=VALUE]>", "set a variable, or pass on one of yours (repeatable)", collectVariable)
  .option("--user <name>", "the user inside the sandbox")
  .option("--cwd <path>", "the working folder inside the sandbox")
  .option("--timeout <seconds>", "kill the command after this long (default: never)", positiveNumber)
  .passThroughOptions()
  .action(async (argv: string[], options: RunOptions) => {
    const { run } = await import("./run.ts");
    process.exitCode = await run(home, argv, options);
  });

program
  .command("env")
  .description("print the export lines that point an E2B SDK at the server, starting it if none runs")
  .action(async () => {
    const { printEnvironment } = await import("./env.ts");
    await printEnvironment(home);
  });

program
  .command("setup")
  .description("install what is missing and make the base template")
  .option("--rebuild", "build the template afresh, with Debian's latest updates")
  .action(async (options: { rebuild?: boolean }) => {
    const { setUp } = await import("./setup.ts");
    await setUp(home, options);
    console.error(`glovebox: ${home.root} is ready.`);
  });

addServerFlags(program.command("serve"))
  .description("run the server in the foreground")
  .action(async (options: ServerOptions) => {
    const { serve } = await import("./serve.ts");
    await serve(home, options);
  });

addServerFlags(program.command("start"))
  .description("start the server in the background, if none runs")
  .action(async (options: ServerOptions, command: Command) => {
    const { start } = await import("./start.ts");
    await start(
      home,
      options,
      command.options.some((flag) => command.getOptionValueSource(flag.attributeName()) === "cli"),
    );
  });

program
  .command("stop")
  .description("stop the server; its sandboxes keep running")
  .option("--kill", "kill every sandbox too")
  .action(async (options: { kill?: boolean }) => {
    const { stop } = await import("./stop.ts");
    await stop(home, options);
  });

addServerFlags(program.command("doctor"), ["runtime"])
  .description("try each lane, and say what is missing and how to get it")
  .action(async (options: Partial<ServerOptions>) => {
    const { doctor } = await import("./doctor.ts");
    process.exitCode = await doctor(home, options);
  });

program
  .command("join", { hidden: true })
  .description("let the user who ran sudo reach the server")
  .action(async () => {
    const { shareConnection } = await import("./start.ts");
    shareConnection(home);
  });

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : EXIT.failed;
  } else {
    const isExplained = error instanceof GloveboxError || !(error instanceof Error) || "syscall" in error;
    console.error(`glovebox: ${isExplained ? messageOf(error) : error.stack}`);
    process.exitCode = hasCode(error, "already_exists") ? EXIT.alreadyServing : EXIT.failed;
  }
}
// An open stdin or a server's idle sockets would keep the process alive.
process.exit();
