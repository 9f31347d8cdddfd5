/** The files that COPY and ADD take from other places than a folder: heredocs, URLs and archives. */
import { hash } from "node:crypto";
import { posix } from "node:path";
import { unescape } from "node:querystring";
import { invalid } from "../../errors.ts";
import type { FileEntry, FileSet } from "../../file-set.ts";
import { decompressed } from "../../oci/compression.ts";
import type { Workshop } from "../workshop.ts";

const SCRATCH = "/download";
const FETCH = `
  curl --fail --silent --show-error --location --globoff --proto =http,https --retry 2 \\
    --speed-limit 1 --speed-time 120 --output ${SCRATCH} --url "$1" || exit
  found=$(sha256sum <${SCRATCH} | cut -c1-64)
  [ -z "$2" ] || [ "$found" = "$2" ] || { echo "The checksum is sha256:$found, not sha256:$2." >&2; exit 1; }`;
/** The host reads gzip and zstd itself. These are by their first bytes, in hexadecimal. */
const DECOMPRESSORS = { fd377a585a00: "xz", "425a68": "bzip2" };
const TAR_BLOCK = 512;

export function emptyFolder(mode: number): FileSet {
  return { entries: [{ ...entryOf(".", Buffer.alloc(0)), type: "directory", mode }], async *read() {} };
}

export function heredocFile(name: string, text: string): FileSet {
  const bytes = Buffer.from(text);
  return {
    entries: [entryOf(fileName(name), bytes)],
    async *read() {
      yield bytes;
    },
  };
}

/** A sandbox fetches it, so the gate's rules apply. With no checksum to go by, every build fetches it again. */
export async function download(
  workshop: Workshop,
  url: string,
  sha256: string | undefined,
): Promise<FileSet> {
  if (!URL.canParse(url)) throw invalid(`"${url}" is not a URL.`);
  const stage = (await workshop.fromTemplate("base"))!;
  const { skipsCache } = workshop;
  workshop.skipsCache ||= sha256 === undefined;
  try {
    await stage.run({ argv: ["/bin/sh", "-c", FETCH, "sh", url, sha256 ?? ""], user: "root" });
  } finally {
    workshop.skipsCache = skipsCache;
  }
  const files = await stage.export([SCRATCH]);
  const entry = files.entries.find(({ type }) => type === "file")!;
  const path = fileName(unescape(new URL(url).pathname));
  return { entries: [{ ...entry, path, mode: 0o600 }], read: () => files.read(entry) };
}

/** What is in the file, if its content shows it to be a tar. */
export async function unpacked(
  workshop: Workshop,
  files: FileSet,
  entry: FileEntry,
): Promise<FileSet | undefined> {
  const magic = (await firstBlock(files.read(entry))).toString("hex", 0, 6);
  const program = Object.entries(DECOMPRESSORS).find(([start]) => magic.startsWith(start))?.[1];
  const key = `unpacked/${entry.content}`;
  if (!program) {
    // What only begins like gzip is a plain file.
    const isArchive = await isTar(decompressed(files.read(entry))).catch(() => false);
    return isArchive ? workshop.recallFiles(key, (store) => store(files.read(entry))) : undefined;
  }
  const { image } = (await workshop.fromTemplate("base"))!;
  const through = <T>(filter: string, take: (bytes: AsyncIterable<Buffer>) => Promise<T>): Promise<T> =>
    workshop.visit(image, async (bench) => {
      await bench.run({ argv: ["/bin/sh", "-c", `${filter} >${SCRATCH}`], input: files.read(entry) });
      return take((await bench.guest.files.read({ user: "0:0" }, SCRATCH)).chunks);
    });
  const isArchive = await workshop.recall(`${key}/is-tar`, () =>
    through(`${program} -d | head -c ${TAR_BLOCK}`, isTar),
  );
  return isArchive ? workshop.recallFiles(key, (store) => through(`${program} -d`, store)) : undefined;
}

async function isTar(bytes: AsyncIterable<Buffer>): Promise<boolean> {
  return (await firstBlock(bytes)).toString("latin1", 257, 262) === "ustar";
}

async function firstBlock(bytes: AsyncIterable<Buffer>): Promise<Buffer> {
  let block = Buffer.alloc(0);
  for await (const chunk of bytes) {
    block = Buffer.concat([block, chunk.subarray(0, TAR_BLOCK)]);
    if (block.length >= TAR_BLOCK) break;
  }
  return block;
}

function fileName(path: string): string {
  const name = posix.basename(path);
  return /^\.{0,2}$|\0/.test(name) ? "__unnamed__" : name;
}

function entryOf(path: string, bytes: Buffer): FileEntry {
  const content = hash("sha256", bytes);
  return {
    path,
    type: "file",
    mode: 0o644,
    uid: 0,
    gid: 0,
    mtimeMs: Date.now(),
    size: bytes.length,
    content,
  };
}
