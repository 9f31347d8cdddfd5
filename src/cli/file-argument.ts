/** The FILE of a command that moves an archive. `-` stands for stdin or stdout. */
import { createWriteStream, existsSync, fchmod, fstatSync, realpathSync, rmSync, statSync } from "node:fs";
import { open, rename } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { GloveboxError, hasCode, invalid } from "../errors.ts";
import { invokingUid } from "../home.ts";
import { readPast } from "../read-past.ts";
import { signalStatus, STOP_SIGNALS } from "./exit.ts";

const BUFFER = { highWaterMark: 1024 * 1024 };

export async function readFrom(file: string): Promise<Readable> {
  if (file === "-") {
    if (!process.stdin.isTTY) return process.stdin;
    throw invalid("stdin is a terminal. Pipe the file in, or give its path.");
  }
  if (!existsSync(file)) throw invalid(`There is no file ${file}.`);
  if (statSync(file).isDirectory()) throw invalid(`${file} is a folder. Give a file.`);
  return (await open(file)).createReadStream(BUFFER);
}

/** UTF-8, or the UTF-16 that Windows PowerShell's ">" writes. `advice` follows the refusal of a larger file. */
export async function readSmallText(file: string, maxMiB: number, advice: string): Promise<string> {
  const limit = maxMiB * 2 ** 20;
  const bytes = await readPast(await readFrom(file), limit);
  if (bytes.length > limit)
    throw invalid(`${file === "-" ? "stdin" : file} is over ${maxMiB} MiB. ${advice}`);
  return new TextDecoder({ fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)]).decode(bytes);
}

export function checkNotBothOnStdout(file: string, { json }: { json?: boolean }): void {
  if (json && file === "-")
    throw invalid('With "-" the archive takes stdout. Give a path, or leave --json out.');
}

/** Absent for a pipe. */
export function sizeOfFile(file: string): number | undefined {
  const stats = file === "-" ? fstatSync(0) : statSync(file);
  return stats.isFile() ? stats.size : undefined;
}

/** Call before the work begins. Gives the path that would be written, with its links resolved. */
export function checkWritable(file: string): string | undefined {
  if (file === "-") {
    if (!process.stdout.isTTY) return undefined;
    throw invalid("stdout is a terminal. Pipe it on, or give a file's path.");
  }
  const found = statSync(file, { throwIfNoEntry: false });
  if (found?.isDirectory() || file.endsWith("/")) throw invalid(`${file} is a folder. Give a file's path.`);
  if (found) return found.isFile() ? realpathSync(file) : undefined;
  if (!existsSync(dirname(file))) throw invalid(`There is no folder ${dirname(file)}. Make it first.`);
  return join(realpathSync(dirname(file)), basename(file));
}

/** A file appears whole and synced or not at all, and only its owner can read it. */
export async function writeTo(file: string, bytes: AsyncIterable<Buffer>): Promise<void> {
  const path = checkWritable(file);
  if (path === undefined) return writeToPipe(file, bytes);
  const draft = `${path}.${process.pid}.part`;
  const giveUp = (signal: NodeJS.Signals): void => {
    rmSync(draft, { force: true });
    process.exit(signalStatus(signal));
  };
  for (const signal of STOP_SIGNALS) process.on(signal, giveUp);
  try {
    const handle = await open(draft, "wx", 0o600);
    // Under sudo it is the caller's. Some file systems keep no owners.
    if (process.getuid?.() === 0) await handle.chown(invokingUid(), -1).catch(() => undefined);
    await pipeline(bytes, handle.createWriteStream({ ...BUFFER, flush: true }));
    await rename(draft, path);
    // Windows cannot sync a folder.
    if (process.platform === "win32") return;
    const folder = await open(dirname(path));
    await folder.sync().finally(() => folder.close());
  } finally {
    rmSync(draft, { force: true });
    for (const signal of STOP_SIGNALS) process.off(signal, giveUp);
  }
}

/** Or to a device, which a rename would replace. */
async function writeToPipe(file: string, bytes: AsyncIterable<Buffer>): Promise<void> {
  if (file === "-" && fstatSync(1).isFile()) await promisify(fchmod)(1, 0o600).catch(() => undefined);
  const pipe = (file === "-" ? process.stdout : createWriteStream(file)).on("error", () => {});
  try {
    for await (const chunk of bytes)
      await new Promise<void>((done, fail) => pipe.write(chunk, (error) => (error ? fail(error) : done())));
  } catch (cause) {
    if (!hasCode(cause, "EPIPE")) throw cause;
    throw new GloveboxError("internal", "The pipe was closed before the end.", { cause });
  }
}
