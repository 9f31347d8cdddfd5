/** Declares the flags that say what a new sandbox is like. */
import { type Command, Option } from "commander";
import { collect, collectSecret, collectVariable, positiveInteger, timeLimit } from "../flags.ts";

export const TIME_LIMIT = [
  "--timeout <duration>",
  "kill the command after this long, in seconds or as 30m or 2h (default: never)",
  timeLimit,
] as const;

export const VARIABLE = [
  "-e, --env <NAME[=VALUE]>",
  "set a variable, or pass on one of yours (repeatable)",
  collectVariable,
] as const;

export const STORED_SECRET = [
  "--secret <[VARIABLE=]NAME>",
  "set a variable to a stored secret's placeholder (repeatable)",
  collectSecret,
] as const;

export function withUserFlags(command: Command): Command {
  return command
    .option("-u, --user <name>", "the user inside the sandbox")
    .option("-w, --cwd <path>", "the working folder inside the sandbox");
}

export function withVariableFlags(command: Command): Command {
  return command
    .option(...VARIABLE)
    .option("--env-file <file>", "read variables from a .env file (repeatable)", collect);
}

export function withCreationFlags(command: Command): Command {
  withVariableFlags(command)
    .option("--template <name>", "the template, snapshot or image to start from", "base")
    .option("--lane <name>", "how to isolate the sandbox")
    .option("--region <name>", "in a cluster: the only region to try")
    .option("--gpu <model[:count]>", "whole cards, such as h100, h100:2, 2 or any")
    .option("--cpu <count>", "CPUs", positiveInteger)
    .option("--memory <MiB>", "memory limit", positiveInteger)
    .option("--disk <MiB>", "disk limit", positiveInteger);
  return withNetworkFlags(command);
}

export function withNetworkFlags(command: Command): Command {
  return command
    .option("--allow <rule>", "allow this destination, and deny the rest (repeatable)", collect)
    .addOption(new Option("--no-network", "deny every destination").conflicts("allow"))
    .option("--policy <name>", "a stored policy that must allow each destination too");
}
