/** Declares `glovebox workspace`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { collect } from "../flags.ts";
import type { WorkspaceOptions } from "../workspace/commands.ts";
import { jsonCommand } from "./declare.ts";
import { withExamples } from "./examples.ts";

const load = () => import("../workspace/commands.ts");

export function addWorkspaceCommands(program: Command, home: Home): void {
  const group = withExamples(
    program.command("workspace").description('review the changes that "run --workspace" has kept'),
    ["glovebox workspace diff", "glovebox workspace apply"],
  );
  const command = (name: string, description: string, examples: string[]): Command =>
    jsonCommand(group, name, description, examples).argument(
      "[workspace]",
      "an id or a name (default: the newest for the current folder)",
    );

  jsonCommand(group, "ls", "list the workspaces that have changes waiting", [
    "glovebox workspace ls --json",
  ]).action(async (options: WorkspaceOptions) => (await load()).listWorkspaces(options));

  command("diff", "show the changes", [
    "glovebox workspace diff --stat",
    "glovebox workspace diff agent --path src",
  ])
    .option("--path <path>", "only the changes at this path (repeatable)", collect)
    .option("--stat", "a line for each change")
    .action(async (reference: string | undefined, options: WorkspaceOptions) =>
      (await load()).showDiff(home, reference, options),
    );

  command("apply", "write the changes into the folder, unless one conflicts with yours", [
    "glovebox workspace apply",
    "glovebox workspace apply --path src --path README.md",
    "glovebox workspace apply --allow-hooks  # after you have read them",
  ])
    .option("--path <path>", "only the changes at this path (repeatable)", collect)
    .option("--skip-conflicts", "apply the rest, and keep the conflicts for later")
    .option("--allow-hooks", "also apply what your machine would run by itself, such as git hooks")
    .action(async (reference: string | undefined, options: WorkspaceOptions) =>
      (await load()).applyWorkspace(home, reference, options),
    );

  command("discard", "drop the changes, and reset the copy in a named sandbox", [
    "glovebox workspace discard agent",
  ]).action(async (reference: string | undefined, options: WorkspaceOptions) =>
    (await load()).discardWorkspace(home, reference, options),
  );
}
