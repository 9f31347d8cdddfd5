/** Declares a command with the flags that most have. */
import type { Command } from "commander";
import { withExamples } from "./examples.ts";

export const TEAM_OF_SANDBOX = ["--team <name>", "the sandbox's team (an id needs none)"] as const;

export function jsonCommand(
  parent: Command,
  nameAndArguments: string,
  description: string,
  examples: string[],
): Command {
  return withExamples(parent.command(nameAndArguments), examples)
    .description(description)
    .option("--json", "print JSON");
}

export function teamCommand(
  parent: Command,
  nameAndArguments: string,
  description: string,
  examples: string[],
): Command {
  return jsonCommand(parent, nameAndArguments, description, examples).option(
    "--team <name>",
    'the team to act for (default: your key\'s, or "default")',
  );
}

export function sandboxCommand(
  parent: Command,
  nameAndArguments: string,
  description: string,
  examples: string[],
): Command {
  return jsonCommand(parent, nameAndArguments, description, examples).option(...TEAM_OF_SANDBOX);
}
