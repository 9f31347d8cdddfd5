/** `glovebox template build` and `glovebox template import`. */
import { isUtf8 } from "node:buffer";
import { existsSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { Readable } from "node:stream";
import { PatternMatcher } from "@e2b/dockerfile-utils";
import { route } from "../client/paths.ts";
import { GloveboxError, invalid, messageOf } from "../errors.ts";
import type { Home } from "../home.ts";
import { printable } from "../printable.ts";
import { readPast } from "../read-past.ts";
import { signalStatus, STOP_SIGNALS } from "./exit.ts";
import { readFrom } from "./file-argument.ts";
import { TeamClient, type TeamOptions } from "./team-client.ts";
import { readsContext } from "./template-context.ts";
import { archiveUpload, folderUpload, type Upload } from "./template-upload.ts";
import { type BuildIds, readLog, splitTag, textOf } from "./template.ts";
import { formatBytes, note, printJson, printLines } from "./terminal.ts";
import { withBar } from "./transfer-bar.ts";

const DOCKERFILES = ["Dockerfile", "dockerfile", "Containerfile"];
/** The server's limit for a Dockerfile. */
const MAX_TEXT_KIB = 256;
const DEFAULT_TAG = "default";

interface TemplateOptions extends TeamOptions {
  lane?: string;
  gpu?: string;
  cpus?: number;
  memory?: number;
  start?: string;
  ready?: string;
}

export interface BuildOptions extends TemplateOptions {
  tag: string[];
  file?: string;
  buildArg?: Record<string, string>;
  target?: string;
  cache: boolean;
}

export interface ImportOptions extends TemplateOptions {
  image?: string;
}

interface Naming {
  name: string;
  tags: string[];
}

export async function buildTemplate(home: Home, context: string, options: BuildOptions): Promise<void> {
  const naming = namingOf(options.tag);
  if (!isFolder(context))
    throw invalid(
      `There is no folder ${context}. Give the folder to build from, and a Dockerfile elsewhere with -f.`,
    );
  const file = options.file ?? findDockerfile(context);
  const text = await readText(file);
  const ignored = await readIgnoreRules(context, file);
  const upload = readsContext(text) ? await folderUpload(context, ignored) : undefined;
  await make(home, naming, upload, options, {
    fromDockerfile: { text, filesHash: upload?.hash, args: options.buildArg, target: options.target },
    force: !options.cache,
  });
}

export async function importTemplate(
  home: Home,
  name: string,
  file: string,
  options: ImportOptions,
): Promise<void> {
  const upload = await (isFolder(file) ? folderUpload(file) : archiveUpload(file));
  await make(home, namingOf([name]), upload, options, {
    fromArchive: { filesHash: upload.hash, image: options.image },
  });
}

async function make(
  home: Home,
  naming: Naming,
  upload: Upload | undefined,
  options: TemplateOptions,
  recipe: object,
): Promise<void> {
  const { cpus: cpuCount, memory: memoryMB, start: startCmd, ready: readyCmd } = options;
  const api = await TeamClient.open(home, options);
  const asking = api.call<BuildIds & Pick<Naming, "tags">>("POST", "/v3/templates", {
    ...naming,
    lane: options.lane,
    gpu: options.gpu,
    cpuCount,
    memoryMB,
  });
  let cancelling: Promise<unknown> | undefined;
  const cancel = (): Promise<unknown> =>
    (cancelling ??= asking
      .then(({ templateID, buildID }) =>
        api.call("POST", route`/templates/${templateID}/builds/${buildID}/cancel`),
      )
      .catch(() => undefined));
  // A second signal of the same kind finds no listener, and ends the process at once.
  for (const signal of STOP_SIGNALS)
    process.once(signal, () => {
      void cancel().then(() => {
        note("The build was cancelled.");
        process.exit(signalStatus(signal));
      });
    });
  const build = await asking;
  const { templateID, buildID, tags } = build;
  try {
    if (upload) await send(api, templateID, upload);
    await api.call("POST", route`/v2/templates/${templateID}/builds/${buildID}`, {
      ...recipe,
      startCmd,
      readyCmd,
    });
    const { reason } = await readLog(api, build, { follow: true }, (lines) => {
      for (const line of lines) if (line.level !== "error") console.error(printable(textOf(line)));
    });
    if (reason) throw invalid(textOf({ level: "error", ...reason }));
  } catch (error) {
    // A build that never got its files would wait for hours. After a signal, its listener ends the process here.
    await cancel();
    throw error;
  }
  await (options.json
    ? printJson({ templateID, buildID, tags })
    : printLines(tags.map((tag) => (tag === DEFAULT_TAG ? templateID : `${templateID}:${tag}`))));
}

async function send(api: TeamClient, templateID: string, { hash, bytes, read }: Upload): Promise<void> {
  const { present, url } = await api.call<{ present: boolean; url: string }>(
    "GET",
    route`/templates/${templateID}/files/${hash}`,
  );
  if (present) return console.error("The server has these files already");
  console.error(bytes === undefined ? "Uploading" : `Uploading ${formatBytes(bytes)}`);
  const response = await withBar("Uploading", bytes, (meter) =>
    api.send("PUT", new URL(url).pathname, Readable.from(meter(read()), { objectMode: false })),
  );
  response.resume();
}

function namingOf(references: string[]): Naming {
  const parts = references.map(splitTag);
  const [name, other] = new Set(parts.map((part) => part.name.toLowerCase()));
  if (other !== undefined)
    throw invalid(
      `A build has one name, and -t gives "${name}" and "${other}". Repeat -t only for more tags.`,
    );
  return { name: parts[0]!.name, tags: parts.map(({ tag }) => tag ?? DEFAULT_TAG) };
}

function isFolder(path: string): boolean {
  return path !== "-" && existsSync(path) && statSync(path).isDirectory();
}

function findDockerfile(context: string): string {
  const found = DOCKERFILES.map((name) => join(context, name)).find((path) => existsSync(path));
  if (found) return found;
  throw invalid(`There is no Dockerfile in ${context}. Name one with -f.`);
}

/** The Dockerfile's own rules replace the folder's. Where both spellings are there, the one that goes with its name counts. */
async function readIgnoreRules(context: string, dockerfile: string): Promise<PatternMatcher | undefined> {
  const endings = [".dockerignore", ".containerignore"];
  if (/containerfile/i.test(basename(dockerfile))) endings.reverse();
  const own = dockerfile === "-" ? [] : endings.map((ending) => dockerfile + ending);
  const file = [...own, ...endings.map((name) => join(context, name))].find((path) => existsSync(path));
  if (!file) return undefined;
  const lines = (await readText(file)).split(/\r\n?|\n/);
  for (const [index, line] of lines.entries())
    try {
      new PatternMatcher([line]);
    } catch (cause) {
      throw new GloveboxError("invalid_argument", `${file}, line ${index + 1}: ${messageOf(cause)}.`, {
        cause,
      });
    }
  return new PatternMatcher(lines);
}

async function readText(file: string): Promise<string> {
  const name = file === "-" ? "stdin" : file;
  const bytes = await readPast(await readFrom(file), MAX_TEXT_KIB * 1024);
  if (bytes.length > MAX_TEXT_KIB * 1024)
    throw new GloveboxError("too_large", `${name} is over ${MAX_TEXT_KIB} KiB.`);
  // UTF-16 with no byte-order mark passes for UTF-8 but for its NULs.
  if (!isUtf8(bytes) || bytes.includes(0)) throw invalid(`${name} is not UTF-8 text. Save it as UTF-8.`);
  return new TextDecoder().decode(bytes);
}
