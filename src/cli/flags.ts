/** Parses the values of flags. The server checks them against its own limits. */
import { resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import { DEFAULT_OPTIONS, DEFAULT_PORT, type ServerOptions } from "../options.ts";

function numberParser(pattern: RegExp, isValid: (value: number) => boolean, expected: string) {
  return (text: string): number => {
    if (!pattern.test(text) || !isValid(Number(text)))
      throw new InvalidArgumentError(`Expected ${expected}.`);
    return Number(text);
  };
}

const WHOLE = /^\d{1,9}$/;
/** Six digits of seconds fit in a timer. */
const DECIMAL = /^\d{1,6}(\.\d+)?$/;

export const positiveInteger = numberParser(
  WHOLE,
  (value) => value > 0,
  "a whole number above 0, with no unit",
);
export const positiveNumber = numberParser(
  DECIMAL,
  (value) => value > 0,
  "a number above 0 and below a million, with no unit",
);
const count = numberParser(WHOLE, () => true, "a whole number");
const port = numberParser(WHOLE, (value) => value <= 65535, "a port from 0 to 65535");

export function collectVariable(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [name = "", ...rest] = text.split("=");
  const value = rest.length > 0 ? rest.join("=") : process.env[name];
  if (name === "" || value === undefined) {
    throw new InvalidArgumentError("Expected NAME=VALUE, or the name of a variable that is set.");
  }
  return { ...earlier, [name]: value };
}

const SERVER_FLAGS: Record<keyof ServerOptions, Option> = {
  host: new Option("--host <address>", "the address to listen on").default(DEFAULT_OPTIONS.host),
  port: new Option(
    "--port <number>",
    `the port (default: the last one used, else ${DEFAULT_PORT}, else any free one)`,
  ).argParser(port),
  pool: new Option("--pool <count>", "how many fresh sandboxes to keep waiting")
    .argParser(count)
    .default(DEFAULT_OPTIONS.pool),
  overcommit: new Option(
    "--overcommit <ratio>",
    "how many times the host's memory the sandboxes' limits may add up to",
  )
    .argParser(positiveNumber)
    .default(DEFAULT_OPTIONS.overcommit),
  runtime: new Option(
    "--runtime <program>",
    "crun or runc, by name or path (default: the first on the PATH)",
  ).argParser((text) => (text.includes("/") ? resolve(text) : text)),
};

export function addServerFlags(command: Command, names: string[] = Object.keys(SERVER_FLAGS)): Command {
  for (const [name, flag] of Object.entries(SERVER_FLAGS)) {
    if (names.includes(name)) command.addOption(flag);
  }
  return command;
}
