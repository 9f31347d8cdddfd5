/** Hashes local files, and packs them only as they were then. */
import { createHash } from "node:crypto";
import { closeSync, constants, openSync, readSync } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { pack } from "tar-stream";
import { invalid } from "../errors.ts";

const CHUNK_BYTES = 256 * 1024;

export interface Entry {
  name: string;
  type: "file" | "directory" | "symlink";
  mode: number;
  size: number;
  mtime: Date;
  /** A link's target, or the SHA-256 of a file. */
  content: string;
}

export function tarOf(root: string, entries: Entry[]): AsyncIterable<Buffer> {
  const tar = pack();
  const fill = async (): Promise<void> => {
    for (const { content, ...header } of entries) {
      const { name, type, size } = header;
      const path = join(root, name);
      if (type === "file") await pipeline(unchanged(path, chunksOf(path, size), content), tar.entry(header));
      else tar.entry({ ...header, linkname: type === "symlink" ? content : undefined }, "");
    }
    tar.finalize();
  };
  fill().catch((error: unknown) => tar.destroy(error as Error));
  return tar as AsyncIterable<Buffer>;
}

/** Up to `size` bytes. A stream for each of many small files would take several times as long. */
export function* chunksOf(path: string, size: number): Generator<Buffer> {
  const file = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  try {
    for (let left = size; left > 0;) {
      const chunk = Buffer.allocUnsafe(Math.min(left, CHUNK_BYTES));
      const length = readSync(file, chunk);
      if (length === 0) return;
      left -= length;
      yield chunk.subarray(0, length);
    }
  } finally {
    closeSync(file);
  }
}

export async function hashOf(chunks: Iterable<Buffer> | AsyncIterable<Buffer>): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of chunks) hash.update(chunk);
  return hash.digest("hex");
}

/** Otherwise the server would keep other files under the hash, for every later build. */
export async function* unchanged(
  path: string,
  chunks: Iterable<Buffer> | AsyncIterable<Buffer>,
  expected: string,
): AsyncGenerator<Buffer> {
  const hash = createHash("sha256");
  for await (const chunk of chunks) {
    hash.update(chunk);
    yield chunk;
  }
  if (hash.digest("hex") !== expected) throw invalid(`${path} changed while it was being sent. Try again.`);
}
