/** The TOML file whose keys are the server's flags. No message quotes its text, which may hold a password. */
import { closeSync, constants, fstatSync, lstatSync, openSync, readFileSync, type Stats } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { parse, TomlError } from "smol-toml";
import { GloveboxError, hasCode } from "../../errors.ts";
import { type Home, invokingUid } from "../../home.ts";
import { note } from "../terminal.ts";
import { HOST_MIRRORS } from "./mirror-entry.ts";
import { keyOf, type Setting, SETTING_NAMES, type SettingName, SETTINGS, type Settings } from "./table.ts";
import { checkSettings } from "./values.ts";

const MAX_KIB = 256;
const NOT_UTF8 = "The file is not in UTF-8, as TOML must be. Save it as UTF-8.";
const READABLE_BY_ALL = 0o004;

const TYPES: Record<Setting["type"], { fits(value: unknown): boolean; expected: string }> = {
  text: { fits: (value) => typeof value === "string", expected: "a string in quotes" },
  number: { fits: (value) => typeof value === "number", expected: "a number without quotes" },
  switch: { fits: (value) => typeof value === "boolean", expected: "true or false, without quotes" },
  list: {
    fits: (value) => Array.isArray(value) && value.every((item) => typeof item === "string"),
    expected: "a string or a list of strings",
  },
};

/** Only a file that the operator named has to exist. */
export function readConfigFile(home: Home, named: string | undefined): Settings {
  const path = resolve(named ?? join(home.root, "config.toml"));
  if (named === undefined && !lstatSync(path, { throwIfNoEntry: false })) return {};

  const { text, mode } = readTrusted(path);
  const given: Partial<Record<SettingName, unknown>> = {};
  for (const [key, written] of Object.entries(parseToml(path, text))) {
    const name = nameFor(path, key, written);
    if (name in given) throw refusal(path, `"${keyOf(name)}" is set twice, once as "${key}". Keep one.`);
    const { type, example } = SETTINGS[name];
    given[name] = type === "list" ? asList(name, written) : written;
    // With the keys in a table here, this is their file.
    if (name === "blobStoreCredentials" && isTable(written)) given[name] = path;
    if (!TYPES[type].fits(given[name]))
      throw refusal(
        path,
        `"${key}" must be ${TYPES[type].expected}. For example: ${keyOf(name)} = ${example}`,
      );
  }

  const settings = checkSettings(given, { folder: dirname(path), locate: (key) => `${path}: "${key}"` });
  if (settings.proxy && new URL(settings.proxy).password && mode & READABLE_BY_ALL)
    note(`Every user can read the proxy's password in ${path}. Run "chmod o-r" on it.`);
  return settings;
}

/** The file chooses a program that runs as root. It is checked once open, so that it cannot be swapped in between. */
function readTrusted(path: string): { text: string; mode: number } {
  let file: number | undefined;
  try {
    // Opening a named pipe would otherwise wait for a writer.
    file = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
    const stats = fstatSync(file);
    const problem = problemWith(stats);
    if (problem) throw refusal(path, problem);
    return { text: new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(file)), mode: stats.mode };
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENOTDIR"))
      throw refusal(
        path,
        'There is no such config file. Create it, or name another with "glovebox start --config FILE".',
      );
    if (hasCode(error, "ERR_ENCODING_INVALID_ENCODED_DATA")) throw refusal(path, NOT_UTF8);
    throw error;
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

function problemWith(stats: Stats): string | undefined {
  if (!stats.isFile()) return "This is not a regular file. Name a TOML file with --config.";
  if (stats.mode & 0o022) return 'Other users can write to this config file. Run "chmod go-w" on it.';
  if (stats.uid !== 0 && stats.uid !== invokingUid())
    return `This config file belongs to another user (uid ${stats.uid}). Run "sudo chown root" on it.`;
  if (stats.size > MAX_KIB * 1024)
    return `A config file may be up to ${MAX_KIB} KiB. Check that this is the right file.`;
  return undefined;
}

function parseToml(path: string, text: string): Record<string, unknown> {
  if (text.includes("\0")) throw refusal(path, NOT_UTF8);
  try {
    return parse(text);
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // The rest of the library's message is an excerpt of the file.
    const [problem] = error.message.split("\n");
    throw refusal(
      `${path}, line ${error.line}, column ${error.column}`,
      `${problem}. Write each setting once, as key = value, with plain spaces, LF or CRLF line ends, and strings in straight quotes: host = "0.0.0.0"`,
    );
  }
}

function nameFor(path: string, key: string, value: unknown): SettingName {
  const name = SETTING_NAMES.find(
    (known) => known.toLowerCase() === key.toLowerCase().replaceAll(/[_-]/g, ""),
  );
  if (name) return name;
  const fix = isTable(value)
    ? "Settings go at the top level, under no [section]. They are"
    : "The settings are";
  throw refusal(
    path,
    `${JSON.stringify(key)} is not a setting. ${fix}: ${SETTING_NAMES.map(keyOf).join(", ")}.`,
  );
}

/** Mirrors may also be a table of kinds, in which `host = true` stands for the host's. */
function asList(name: SettingName, value: unknown): unknown[] {
  if (name !== "mirror" || !isTable(value)) return [value].flat();
  return Object.entries(value).flatMap(([kind, url]) => {
    if (kind.toLowerCase() === HOST_MIRRORS && typeof url === "boolean") return url ? [HOST_MIRRORS] : [];
    return [typeof url === "string" ? `${kind}=${url}` : url];
  });
}

function isTable(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Date);
}

function refusal(where: string, problem: string): GloveboxError {
  return new GloveboxError("misconfigured", `${where}: ${problem}`);
}
