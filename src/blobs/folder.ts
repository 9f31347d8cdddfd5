/** The blob store that is a folder. */
import { mkdir, open, readFile, rename, rm, rmdir, statfs, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { GloveboxError, hasCode, messageOf } from "../errors.ts";
import { newId } from "../ids.ts";
import { Turns } from "../turns.ts";
import type { Blobs } from "./blobs.ts";

const MAX_TRIES = 16;

export function folderBlobs(folder: string, location: string, reserveBytes: number, isShared = false): Blobs {
  const fail = (cause: unknown): never => {
    throw new GloveboxError(
      "blob_store_unavailable",
      `The blob store ${folder} failed: ${messageOf(cause)}.`,
      {
        cause,
      },
    );
  };
  // Named after its object, so that deleting the object also removes what a crash left of it.
  // Where several servers write, each has its own, since two may be putting the same object.
  const suffix = isShared ? newId(".draft-") : ".draft";
  const draftOf = (key: string): string => join(folder, key + suffix);

  const turns = new Turns<string>();

  /** The folders between the object and the store's own, nearest first. */
  function parentsOf(key: string): string[] {
    const parent = dirname(key);
    return parent === "." ? [] : [join(folder, parent), ...parentsOf(parent)];
  }

  async function writeDraft(key: string, bytes: Buffer, triesLeft = MAX_TRIES): Promise<void> {
    try {
      await mkdir(dirname(draftOf(key)), { recursive: true, mode: 0o700 });
      await writeFile(draftOf(key), bytes, { mode: 0o600, flush: true });
    } catch (error) {
      // A delete may have found the folder still empty.
      if (!hasCode(error, "ENOENT", "ENOTDIR") || triesLeft === 1) throw error;
      await writeDraft(key, bytes, triesLeft - 1);
    }
  }

  async function put(key: string, bytes: Buffer): Promise<void> {
    const { bavail, bsize } = await statfs(folder);
    if (bavail * bsize < reserveBytes + bytes.length) throw new Error("its disk is nearly full");
    await writeDraft(key, bytes);
    await rename(draftOf(key), join(folder, key));
    // All of them, since another put may have made one and not synced it yet.
    for (const parent of [...parentsOf(key), folder]) {
      const handle = await open(parent);
      await handle.sync().finally(() => handle.close());
    }
  }

  async function remove(key: string): Promise<void> {
    await Promise.all([join(folder, key), draftOf(key)].map((path) => rm(path, { force: true })));
    try {
      for (const parent of parentsOf(key)) await rmdir(parent);
    } catch {
      // It has other objects, or another delete has taken it.
    }
  }

  return {
    location,
    put: (key, bytes) => turns.take(key, () => put(key, bytes)).catch(fail),
    get: (key) =>
      readFile(join(folder, key)).catch((error: unknown) =>
        hasCode(error, "ENOENT") ? undefined : fail(error),
      ),
    delete: (key) => turns.take(key, () => remove(key)).catch(fail),
  };
}
