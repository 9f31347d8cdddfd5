/** The files that a build needs, named by their content so that the server gets them only once. */
import { createHash, randomUUID } from "node:crypto";
import { lstatSync, readdirSync, readlinkSync, statSync } from "node:fs";
import { join, posix } from "node:path";
import type { PatternMatcher } from "@e2b/dockerfile-utils";
import { GloveboxError, invalid } from "../errors.ts";
import { readFrom } from "./file-argument.ts";
import { chunksOf, type Entry, hashOf, tarOf, unchanged } from "./hashed-files.ts";

/** The server's limit. */
const MAX_ENTRIES = 250_000;

export interface Upload {
  hash: string;
  /** Unknown for a pipe. */
  bytes: number | undefined;
  /** A tar. It fails before its end if the files are no longer those that were hashed. */
  read(this: void): AsyncIterable<Buffer>;
}

/** Links are not followed. Owners and times do not count towards the hash, so a fresh checkout has the same one. */
export async function folderUpload(root: string, ignored?: PatternMatcher): Promise<Upload> {
  const entries: Entry[] = [];
  for (const entry of walk(root, ".", ignored))
    if (entries.push(entry) > MAX_ENTRIES)
      throw new GloveboxError(
        "too_large",
        `${root} has over ${MAX_ENTRIES} files. Leave some out with a .dockerignore.`,
      );
  const hash = createHash("sha256");
  for (const entry of entries) {
    const { name, type, mode, size } = entry;
    if (type === "file") entry.content = await hashOf(chunksOf(join(root, name), size));
    hash.update(JSON.stringify([name, type, mode, entry.content]));
  }
  const bytes = entries.reduce((sum, { size }) => sum + size, 0);
  return { hash: `folder-${hash.digest("hex")}`, bytes, read: () => tarOf(root, entries) };
}

/** A pipe can be read only once, so it is always sent. */
export async function archiveUpload(file: string): Promise<Upload> {
  const stream = await readFrom(file);
  const stats = file === "-" ? undefined : statSync(file);
  if (!stats?.isFile()) return { hash: `pipe-${randomUUID()}`, bytes: undefined, read: () => stream };
  const content = await hashOf(stream);
  return {
    hash: `archive-${content}`,
    bytes: stats.size,
    async *read() {
      yield* unchanged(file, await readFrom(file), content);
    },
  };
}

/** Sockets, pipes and devices are left out. */
function* walk(root: string, folder: string, ignored: PatternMatcher | undefined): Generator<Entry> {
  for (const child of readdirSync(join(root, folder)).toSorted()) {
    const name = posix.join(folder, child);
    const isIgnored = ignored?.matches(name);
    if (isIgnored && !ignored!.mayMatchUnder(name)) continue;
    const path = join(root, name);
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (!stats) throw invalid(`${path} has just gone, or its name is not UTF-8. Rename it, or leave it out.`);
    const entry = { name, mode: stats.mode & 0o7777, size: 0, mtime: stats.mtime, content: "" };
    if (stats.isDirectory()) {
      if (!isIgnored) yield { ...entry, type: "directory" };
      yield* walk(root, name, ignored);
    } else if (isIgnored) continue;
    else if (stats.isFile()) yield { ...entry, type: "file", size: stats.size };
    else if (stats.isSymbolicLink()) yield { ...entry, type: "symlink", content: readlinkSync(path) };
  }
}
