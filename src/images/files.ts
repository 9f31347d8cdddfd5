/** Lets several processes share a folder of images: one writes at a time, and readers see only whole files. */
import { mkdir, open, readdir, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { hasCode } from "../errors.ts";
import { runProgram } from "./program.ts";

export interface LockOptions {
  /** Ends the wait for the lock. */
  signal?: AbortSignal | undefined;
  /** Called if another has the lock. */
  onWait?: () => void;
}

/**
 * Runs `work` while no other process writes to `folder`, and gives it an empty scratch folder on the same
 * disk. Order: a data folder's lock, then the host-wide cache's.
 */
export async function withFolderLock<T>(
  folder: string,
  work: (scratch: string) => Promise<T>,
  { signal, onWait }: LockOptions = {},
): Promise<T> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const lock = await open(join(folder, "lock"), "a", 0o600);
  try {
    // The lock belongs to the open file, so it outlasts flock and ends with this process.
    if (onWait) await runProgram(["flock", "--nonblock", "0"], { stdin: lock.fd }).catch(onWait);
    await runProgram(["flock", "0"], { stdin: lock.fd, signal });
    const scratch = join(folder, "scratch");
    await removeTree(scratch);
    await mkdir(scratch, { mode: 0o700 });
    try {
      return await work(scratch);
    } finally {
      await removeTree(scratch);
    }
  } finally {
    await lock.close();
  }
}

/** Moves a finished file or folder into place, so that after a crash it is either whole or absent. */
export async function publish(draft: string, path: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await runProgram(["sync", "--file-system", draft]);
  await rename(draft, path);
  await runProgram(["sync", dirname(path)]);
}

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
