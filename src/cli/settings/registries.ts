/** The npm registry and the pip index of whoever starts the server. Files are read, since the host may have no pip. */
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { hasCode } from "../../errors.ts";
import { invokingUid } from "../../home.ts";
import { runProgram } from "../../program.ts";

const PUBLIC_NPM = /^https?:\/\/registry\.(npmjs\.(org|com)|yarnpkg\.com)\/*$/i;
const PUBLIC_PIP = /^https?:\/\/pypi\.(python\.)?org\/simple\/*$/i;

export async function findNpmRegistry(): Promise<string | undefined> {
  const files = [
    variable("NPM_CONFIG_USERCONFIG"),
    ...(await homeFolders()).map((folder) => join(folder, ".npmrc")),
    variable("NPM_CONFIG_GLOBALCONFIG"),
    join(dirname(process.execPath), "../etc/npmrc"),
    "/etc/npmrc",
  ];
  const url = variable("NPM_CONFIG_REGISTRY") ?? firstSetting(files, "", /^registry\s*=\s*["']?([^\s"';#]+)/);
  const expanded = url?.replaceAll(/\$\{(\w+)\}/g, (written, name: string) => process.env[name] ?? written);
  return expanded && !PUBLIC_NPM.test(expanded) ? expanded : undefined;
}

export async function findPipIndex(): Promise<string | undefined> {
  const files = [
    variable("PIP_CONFIG_FILE"),
    ...(await homeFolders()).flatMap((folder) => [
      join(folder, ".config/pip/pip.conf"),
      join(folder, ".pip/pip.conf"),
    ]),
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
  ];
  const line = /^index[_-]url\s*[=:]\s*(\S+)/i;
  const url =
    variable("PIP_INDEX_URL") ?? firstSetting(files, "install", line) ?? firstSetting(files, "global", line);
  return url && !PUBLIC_PIP.test(url) ? url : undefined;
}

/** The launcher carries these through sudo under names of ours. */
function variable(name: string): string | undefined {
  const { env } = process;
  return env[name.toLowerCase()] || env[name] || env[`GLOVEBOX_${name}`] || undefined;
}

/** That of the user who ran sudo comes first. */
async function homeFolders(): Promise<string[]> {
  if (invokingUid() === 0) return [homedir()];
  const [account] = await runProgram(["getent", "passwd", String(invokingUid())]).catch(() => []);
  const folder = account?.split(":")[5];
  return folder ? [folder, homedir()] : [homedir()];
}

/** What `line` captures in the first INI file that has it. Within a file the last such line counts. */
function firstSetting(files: (string | undefined)[], section: string, line: RegExp): string | undefined {
  for (const file of files) {
    let current = "";
    let value: string | undefined;
    // pip lets a value start on the line after its key.
    for (const text of readIfPresent(file)
      .replaceAll(/(?<=[=:])[ \t]*\r?\n[ \t]+/g, " ")
      .split("\n")) {
      current = /^\[(.*)\]/.exec(text.trim())?.[1] ?? current;
      if (current === section) value = line.exec(text.trim())?.[1] ?? value;
    }
    if (value) return value;
  }
  return undefined;
}

function readIfPresent(file: string | undefined): string {
  try {
    return file ? readFileSync(file, "utf8") : "";
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENOTDIR")) return "";
    throw error;
  }
}
