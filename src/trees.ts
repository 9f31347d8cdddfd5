/** Lists, measures and removes the host's folders. */
import { readdir } from "node:fs/promises";
import { hasCode } from "./errors.ts";
import { runProgram } from "./program.ts";

/** A folder that is not there has none. */
export function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch((error: unknown) => {
    if (hasCode(error, "ENOENT")) return [];
    throw error;
  });
}

/** What a file or a tree takes of the disk. No link is followed. */
export function diskBytesOf(path: string): Promise<number> {
  return du("--block-size=1", path);
}

/** The same, had its files no holes. */
export function apparentBytesOf(path: string): Promise<number> {
  return du("--bytes", path);
}

/** The files, folders and links beneath a folder. */
export async function entriesIn(folder: string): Promise<number> {
  return (await du("--inodes", folder)) - 1;
}

async function du(unit: string, path: string): Promise<number> {
  const [line = ""] = await runProgram(["du", "--summarize", unit, "--", path]);
  return Number.parseInt(line);
}

export async function removeTree(folder: string): Promise<void> {
  await runProgram(["rm", "-rf", "--one-file-system", folder]);
}
