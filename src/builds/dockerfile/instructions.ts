/** What each instruction says, checked as far as it can be before its variables have values. */
import { chompHeredocContent, type DockerfileInstruction, parseHeredoc } from "@e2b/dockerfile-utils";
import { invalid } from "../../errors.ts";
import type { Words } from "./words.ts";

const FLAGS: Record<string, string[]> = {
  FROM: ["platform"],
  RUN: ["mount", "network"],
  COPY: ["from", "chown", "chmod", "link"],
  ADD: ["chown", "chmod", "link", "checksum"],
  HEALTHCHECK: ["interval", "timeout", "start-period", "start-interval", "retries"],
};
const MOUNT_OPTIONS = {
  bind: ["target", "source", "from", "ro", "readonly", "rw", "readwrite"],
  tmpfs: ["target", "size"],
  secret: ["id", "target", "env", "required", "mode", "uid", "gid"],
  cache: ["id", "target", "sharing", "ro", "readonly", "rw", "readwrite", "mode", "uid", "gid"],
};
const [MAX_SOURCES, MAX_MOUNTS] = [256, 64];
const GIT_ADDRESS = /^(git@|git:\/\/|ssh:\/\/|https?:\/\/[^#]*\.git(#|$))/;

/** A list is run as it is, and a string by the stage's shell. */
export type Command = string[] | string;
export type Mount = { type: keyof typeof MOUNT_OPTIONS } & Partial<Record<string, string>>;
export type Source = { word: string } | { name: string; content: string; expands: boolean };

export interface From {
  type: "FROM";
  base: string;
  name: string | undefined;
  platform: string | undefined;
}

export interface Arg {
  type: "ARG";
  variables: [name: string, value: string | undefined][];
}

export interface Run {
  type: "RUN";
  command: Command;
  /** Then the command is the text of a program, which names its own interpreter. */
  isProgram: boolean;
  mounts: Mount[];
  isOffline: boolean;
}

export interface Copy {
  type: "COPY" | "ADD";
  sources: Source[];
  destination: string;
  from: string | undefined;
  chown: string | undefined;
  chmod: string | undefined;
  checksum: string | undefined;
}

export type Instruction =
  | From
  | Arg
  | Run
  | Copy
  | { type: "ENV"; variables: [name: string, value: string][] }
  | { type: "WORKDIR" | "USER"; word: string }
  | { type: "SHELL"; argv: string[] }
  | { type: "CMD" | "ENTRYPOINT" | "HEALTHCHECK"; command: Command }
  | { type: "IGNORED" };

type Flags = Map<string, string[]>;

export function readInstruction(parsed: DockerfileInstruction, words: Words): Instruction {
  const { name: type, args, json } = parsed;
  if (type === "ONBUILD")
    throw invalid("ONBUILD is not supported. Put its instruction in the Dockerfile that builds on this one.");
  const flags = readFlags(parsed);
  if (args.length === 0 && !(json && ["CMD", "ENTRYPOINT"].includes(type)))
    throw invalid(`${type} needs an argument.`);
  if (args.some((arg) => arg.includes("\0"))) throw invalid("An argument holds a NUL character.");
  const checked = (word: string): string => (words.check(word), word);
  switch (type) {
    case "FROM":
      return readFrom(args, flags);
    case "ARG":
      return { type, variables: args.map((word) => splitAtEquals(checked(word))).map(named) };
    case "ENV": {
      const pairs = args.flatMap((name, at): [string, string][] =>
        at % 3 === 0 ? [[checked(name), checked(args[at + 1]!)]] : [],
      );
      return { type, variables: pairs.map(named) };
    }
    case "RUN":
      return readRun(parsed, flags, words);
    case "COPY":
    case "ADD":
      return readCopy(type, parsed, flags, words);
    case "WORKDIR":
    case "USER":
      return { type, word: checked(args[0]!) };
    case "SHELL":
      if (!json) throw invalid('SHELL takes a JSON list, as in SHELL ["/bin/bash", "-c"].');
      return { type, argv: args };
    case "CMD":
    case "ENTRYPOINT":
      return { type, command: json ? args : args[0]! };
    case "HEALTHCHECK": {
      const [kind, ...rest] = args;
      if (kind!.toUpperCase() !== (rest.length === 0 ? "NONE" : "CMD"))
        throw invalid("Write HEALTHCHECK CMD and a command, or HEALTHCHECK NONE.");
      return { type, command: json || rest.length === 0 ? rest : rest[0]! };
    }
    case "LABEL":
    case "EXPOSE":
    case "MAINTAINER":
    case "VOLUME":
    case "STOPSIGNAL":
      return { type: "IGNORED" };
    default:
      throw invalid(`${type} is not supported.`);
  }
}

export function isUrl(source: string): boolean {
  if (GIT_ADDRESS.test(source)) throw invalid("A Git repository cannot be a source. Use RUN git clone.");
  return /^https?:\/\//.test(source);
}

export function modeOf(text: string, flag = "--chmod"): number {
  if (/^0?[0-7]{1,4}$/.test(text)) return Number.parseInt(text, 8);
  throw invalid(`${flag}=${text} is not supported. Give an octal mode, such as 755.`);
}

export function sha256Of(checksum: string): string {
  if (/^sha256:[0-9a-f]{64}$/i.test(checksum)) return checksum.slice(-64).toLowerCase();
  throw invalid('--checksum takes "sha256:" and 64 hexadecimal digits.');
}

function readFlags({ name: type, flags }: DockerfileInstruction): Flags {
  const known = FLAGS[type] ?? [];
  const found: Flags = new Map();
  for (const flag of flags) {
    const [name, value] = splitAtEquals(flag.slice(2));
    if (!known.includes(name)) {
      const offered = known.map((other) => `--${other}`).join(", ") || "no flags";
      throw invalid(`${type} --${name} is not supported. ${type} takes ${offered}.`);
    }
    if (name === "link" ? !/^(true|false)$/i.test(value ?? "true") : !value)
      throw invalid(`--${name} needs ${name === "link" ? "true or false" : "a value"} after "=".`);
    if (found.has(name) && name !== "mount") throw invalid(`--${name} is given twice.`);
    found.set(name, [...(found.get(name) ?? []), value ?? ""]);
  }
  return found;
}

function readFrom([base, as, name, ...rest]: string[], flags: Flags): From {
  if (as !== undefined && (as.toUpperCase() !== "AS" || name === undefined || rest.length > 0))
    throw invalid("Write FROM IMAGE, or FROM IMAGE AS NAME. A comment needs a line of its own.");
  if (name !== undefined && !/^[a-z][\w.-]*$/i.test(name))
    throw invalid(`"${name}" cannot name a stage. Use a letter, and then letters, digits, "_", "." and "-".`);
  return { type: "FROM", base: base!, name: name?.toLowerCase(), platform: flags.get("platform")?.[0] };
}

function readRun({ args, json, heredocs }: DockerfileInstruction, flags: Flags, words: Words): Run {
  const [network = "default"] = flags.get("network") ?? [];
  if (!["default", "none"].includes(network))
    throw invalid(`RUN --network=${network} is not supported. It takes default or none.`);
  const mounts = (flags.get("mount") ?? []).map((text) => readMount(text, words));
  if (mounts.length > MAX_MOUNTS) throw invalid(`RUN may have ${MAX_MOUNTS} mounts. Mount their folder.`);
  const run = { type: "RUN", mounts, isOffline: network === "none", isProgram: false } as const;
  if (json) return { ...run, command: args };
  const [line, [first]] = [args[0]!, heredocs];
  if (first && heredocs.length === 1 && parseHeredoc(line)) {
    const command = first.chomp ? chompHeredocContent(first.content) : first.content;
    return { ...run, command, isProgram: command.startsWith("#!") };
  }
  // The shell reads these heredocs itself.
  return { ...run, command: [line, ...heredocs.map(({ content, name }) => content + name)].join("\n") };
}

function readMount(text: string, words: Words): Mount {
  const fields = text.split(",").map((field) => {
    const [name, value = "true"] = splitAtEquals(field);
    words.check(value);
    const option = name
      .toLowerCase()
      .replace(/^(dst|destination)$/, "target")
      .replace(/^src$/, "source");
    return [option, value] as const;
  });
  const { type: given = "bind", ...options } = Object.fromEntries(fields);
  const type = given.toLowerCase() as Mount["type"];
  if (!Object.hasOwn(MOUNT_OPTIONS, type))
    throw invalid(
      `RUN --mount=type=${type} is not supported, only ${Object.keys(MOUNT_OPTIONS).join(", ")}.`,
    );
  const unknown = Object.keys(options).find((name) => !MOUNT_OPTIONS[type].includes(name));
  if (unknown !== undefined) throw invalid(`"${unknown}" is not supported in a ${type} mount.`);
  if (!options.target && !(type === "secret" && options.id))
    throw invalid(`A ${type} mount needs ${type === "secret" ? "an id" : "a target"}.`);
  if (type === "cache" && options.mode && !options.mode.includes("$"))
    modeOf(words.check(options.mode), "mode");
  if (options.from) options.from = words.check(checkedFrom(options.from));
  return { ...options, type };
}

function readCopy(type: Copy["type"], parsed: DockerfileInstruction, flags: Flags, words: Words): Copy {
  const [from, chown, chmod, checksum] = ["from", "chown", "chmod", "checksum"].map(
    (name) => flags.get(name)?.[0],
  );
  // The parser takes `<< EOF` for a heredoc, and yet for two arguments.
  const args = parsed.args
    .map((arg, at, all) => (/^<<-?$/.test(all[at - 1] ?? "") ? all[at - 1] + arg : arg))
    .filter((arg) => !/^<<-?$/.test(arg));
  const heredocs = [...parsed.heredocs];
  const destination = args.pop();
  if (destination === undefined || args.length === 0 || (heredocs.length > 0 && parseHeredoc(destination)))
    throw invalid(`${type} needs a source and a destination.`);
  if (args.length > MAX_SOURCES)
    throw invalid(`${type} may have ${MAX_SOURCES} sources. Copy their folder, or use a glob.`);
  const sources = args.map((word): Source => {
    const heredoc = parseHeredoc(word) && heredocs.shift();
    if (!heredoc) {
      if (isUrl(words.check(word)) && type === "COPY") throw invalid("COPY cannot fetch a URL. Use ADD.");
      return { word };
    }
    const { name, chomp, content, expand } = heredoc;
    if (expand) words.checkHeredoc(content);
    return { name, content: chomp ? chompHeredocContent(content) : content, expands: expand };
  });
  for (const word of [destination, chown ?? ""]) words.check(word);
  if (chmod && !words.check(chmod).includes("$")) modeOf(chmod);
  if (checksum && !words.check(checksum).includes("$")) sha256Of(checksum);
  return { type, sources, destination, from: from && checkedFrom(from), chown, chmod, checksum };
}

function checkedFrom(from: string): string {
  if (!from.includes("$")) return from;
  throw invalid(`--from takes no variables. Add a stage with "FROM ${from} AS NAME", and take from that.`);
}

function splitAtEquals(text: string): [name: string, value: string | undefined] {
  const at = text.indexOf("=");
  return at < 0 ? [text, undefined] : [text.slice(0, at), text.slice(at + 1)];
}

function named<Pair extends [string, unknown]>(pair: Pair): Pair {
  if (pair[0] === "") throw invalid('A variable needs a name, with no space before its "=".');
  return pair;
}
