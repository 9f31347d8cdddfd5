/** Lets several processes share a folder of images: one writes at a time, and readers see only whole files. */
import { mkdir, open, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { runProgram } from "../program.ts";
import { removeTree } from "../trees.ts";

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
