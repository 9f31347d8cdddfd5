/** Declares `glovebox template`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { collect, collectVariable, positiveInteger } from "../flags.ts";
import type { TeamOptions } from "../team-client.ts";
import type { BuildOptions, ImportOptions } from "../template-build.ts";
import type { LogsOptions, SetOptions } from "../template.ts";
import { teamCommand } from "./declare.ts";

const load = () => import("../template.ts");
const loadBuild = () => import("../template-build.ts");

function buildCommand(
  parent: Command,
  nameAndArguments: string,
  description: string,
  examples: string[],
): Command {
  return teamCommand(parent, nameAndArguments, description, examples)
    .option("--cpu, --cpus <count>", "CPUs, for the build and for its sandboxes", positiveInteger)
    .option("--memory <MiB>", "memory, likewise (default: 1024)", positiveInteger)
    .option("--lane <name>", "how to isolate the build, and the template's sandboxes")
    .option("--gpu <model[:count]>", "what each of its sandboxes needs, such as h100:2 or any")
    .option("--start <command>", "what each sandbox has running when it is handed out")
    .option("--ready <command>", "succeeds once that is ready");
}

export function addTemplateCommands(program: Command, home: Home): void {
  const template = program.command("template").description("build and keep what sandboxes start from");

  buildCommand(
    template,
    "build [context]",
    "build a template from a Dockerfile and a folder (default: this one)",
    [
      "glovebox template build -t my-app .",
      "glovebox template build -t my-app:v2 --start 'npm start' -f app.Dockerfile .",
    ],
  )
    .requiredOption("-t, --tag <NAME[:TAG]>", "the template's name (repeatable, for more tags)", collect)
    .option("-f, --file <path>", 'the Dockerfile, or "-" for stdin (default: the one in the folder)')
    .option(
      "--build-arg <NAME[=VALUE]>",
      "set an ARG, or pass on a variable of yours (repeatable)",
      collectVariable,
    )
    .option("--target <stage>", "the stage to build (default: the last)")
    .option("--no-cache", "run every step again")
    .action(async (context: string | undefined, options: BuildOptions) =>
      (await loadBuild()).buildTemplate(home, context ?? ".", options),
    );

  buildCommand(
    template,
    "import <name> <file>",
    'make a template of an OCI layout or a "docker save" file ("-" is stdin)',
    ["glovebox template import my-app app.tar", "docker save my-app | glovebox template import my-app -"],
  )
    .option("--image <name>", "which image, if it holds several")
    .action(async (name: string, file: string, options: ImportOptions) =>
      (await loadBuild()).importTemplate(home, name, file, options),
    );

  teamCommand(template, "ls", "list the team's templates", ["glovebox template ls"]).action(
    async (options: TeamOptions) => (await load()).listTemplates(home, options),
  );

  teamCommand(
    template,
    "tag <template> <tags...>",
    "give more tags to the build that NAME[:TAG] stands for",
    ["glovebox template tag my-app:v2 stable"],
  ).action(async (reference: string, tags: string[], options: TeamOptions) =>
    (await load()).tagTemplate(home, reference, tags, options),
  );

  teamCommand(
    template,
    "set <template>",
    "change a template's lane or GPU, for its later builds and sandboxes",
    ["glovebox template set my-app --lane gvisor"],
  )
    .option("--lane <name>", "how to isolate them")
    .option("--no-lane", "use the team's default")
    .option("--gpu <model[:count]>", "what each of its sandboxes needs, such as h100:2 or any")
    .option("--no-gpu", "need none")
    .action(async (name: string, options: SetOptions) => (await load()).setTemplate(home, name, options));

  teamCommand(template, "rm <templates...>", "remove a template or, given NAME:TAG, one tag", [
    "glovebox template rm my-app:v1",
  ]).action(async (references: string[], options: TeamOptions) =>
    (await load()).removeTemplates(home, references, options),
  );

  teamCommand(
    template,
    "logs <template>",
    "print the log of the latest build, or of NAME:TAG or NAME:BUILD",
    ["glovebox template logs -f my-app"],
  )
    .option("-f, --follow", "go on until the build ends")
    .action(async (reference: string, options: LogsOptions) =>
      (await load()).printBuildLog(home, reference, options),
    );
}
