/** The tars that builds copy from. Each is cached as a layer of two files, which is never mounted: its bytes and their index. */
import { createHash, randomBytes } from "node:crypto";
import { createReadStream } from "node:fs";
import { type FileHandle, mkdir, open, readFile, writeFile } from "node:fs/promises";
import { join, posix } from "node:path";
import { pipeline } from "node:stream/promises";
import { LRUCache } from "lru-cache";
import { extract, type Header } from "tar-stream";
import { GloveboxError, hasCode, invalid, messageOf } from "../errors.ts";
import type { FileEntry, FileSet } from "../file-set.ts";
import { freeDiskMiB, MIN_FREE_DISK_MIB } from "../host/capacity.ts";
import { RESERVE_BYTES, type WorkingCopies } from "../host/working-copies.ts";
import { type LayerSize, MIB } from "../lanes/lane.ts";
import { diskFull } from "../lanes/room.ts";
import type { Cached, LayerCache } from "../layers/cache.ts";
import type { Layers } from "../layers/layers.ts";
import { decompressed } from "../oci/compression.ts";

const MAX_ENTRIES = 250_000;
const MAX_INDEX_BYTES = 64 * MIB;
const MAX_TICKETS_PER_TEAM = 4096;
const TICKET_MS = 3600_000;
const ROOM_CHECK_BYTES = 16 * MIB;

type Indexed = FileEntry & { offset: number };

export interface Ticket {
  teamId: string;
  /** The link lasts no longer than this key. */
  by: string;
  hash: string;
  onArrival(): void;
}

interface Parts {
  layers: Layers;
  cache: LayerCache;
  copies: WorkingCopies;
  /** Uncompressed. */
  maxBytes: number;
}

export class Uploads {
  readonly #parts: Parts;
  /** By team, which each token begins with. */
  readonly #tickets = new LRUCache<string, LRUCache<string, Ticket>>({ ttl: TICKET_MS, ttlAutopurge: true });

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** `hash` is the client's word, so it counts only for its own team. */
  find(teamId: string, hash: string): Cached<null> | undefined {
    return this.#parts.cache.find(teamId, `upload/${hash}`);
  }

  /** Returns a token that is good for one upload. A cluster finds the build's host by the template in it. */
  invite(ticket: Ticket, template: string): string {
    const { teamId } = ticket;
    const token = `${teamId}-${template}-${randomBytes(24).toString("hex")}`;
    const tickets =
      this.#tickets.get(teamId) ??
      new LRUCache<string, Ticket>({ max: MAX_TICKETS_PER_TEAM, ttl: TICKET_MS });
    this.#tickets.set(teamId, tickets.set(token, ticket));
    return token;
  }

  /** The token works once. */
  redeem(token: string): Ticket {
    const tickets = this.#tickets.get(token.split("-")[0]!);
    const ticket = tickets?.get(token);
    if (!tickets || !ticket)
      throw new GloveboxError(
        "unauthenticated",
        "The upload link has expired or been used. Ask for a new one.",
      );
    tickets.delete(token);
    return ticket;
  }

  async receive(ticket: Ticket, archive: AsyncIterable<Buffer>): Promise<void> {
    const { teamId, hash } = ticket;
    const stored = await this.#parts.cache.put(teamId, `upload/${hash}`, await this.store(teamId, archive));
    ticket.onArrival();
    stored.release();
  }

  /** Takes a tar, compressed or not. */
  async store(teamId: string, archive: AsyncIterable<Buffer>): Promise<Cached<null>> {
    const { layers, copies } = this.#parts;
    const write = async (id: string): Promise<LayerSize> => {
      const folder = copies.folderOf(id);
      await mkdir(folder, { mode: 0o700 });
      const data = await open(join(folder, "data"), "wx");
      const { index, bytes } = await this.#split(archive, data).finally(() => data.close());
      const text = JSON.stringify(index);
      await writeFile(join(folder, "index.json"), text);
      await copies.sync();
      return { bytes: bytes + text.length, entries: 2 };
    };
    return { ...(await layers.make(teamId, write)), data: null };
  }

  /** The caller must be holding the upload for as long as it reads. */
  async open({ layers: [id] }: Cached<null>): Promise<FileSet> {
    const folder = this.#parts.copies.folderOf(id!);
    return {
      entries: JSON.parse(await readFile(join(folder, "index.json"), "utf8")) as Indexed[],
      async *read(entry) {
        const { offset, size } = entry as Indexed;
        if (size > 0)
          yield* createReadStream(join(folder, "data"), {
            start: offset,
            end: offset + size - 1,
            highWaterMark: MIB,
          });
      },
    };
  }

  async #split(
    archive: AsyncIterable<Buffer>,
    data: FileHandle,
  ): Promise<{ index: Indexed[]; bytes: number }> {
    const index = new Index();
    const tar = extract();
    let offset = 0;
    const take = async (): Promise<void> => {
      for await (const member of tar) {
        const [start, hash] = [offset, createHash("sha256")];
        // A folder that claims a size has no bytes, and would never end.
        if (member.header.type === "directory" && member.header.size > 0)
          throw new Error("a folder has a size");
        for await (const bytes of member as AsyncIterable<Buffer>) {
          hash.update(bytes);
          await data.appendFile(bytes);
          offset += bytes.length;
        }
        index.add(member.header, { offset: start, size: offset - start, content: hash.digest("hex") });
      }
    };
    const outcomes = await Promise.allSettled([take(), pipeline(this.#bounded(decompressed(archive)), tar)]);
    const cause: unknown = outcomes.find((outcome) => outcome.status === "rejected")?.reason;
    if (cause === undefined) return { index: index.entries(), bytes: offset };
    if (hasCode(cause, "ENOSPC")) throw diskFull(RESERVE_BYTES);
    if (cause instanceof GloveboxError) throw cause;
    throw new GloveboxError(
      "invalid_argument",
      `The upload is not a whole tar archive: ${messageOf(cause)}`,
      { cause },
    );
  }

  async *#bounded(tar: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    const { copies, maxBytes } = this.#parts;
    let [total, checkAt] = [0, 0];
    for await (const bytes of tar) {
      if ((total += bytes.length) > maxBytes)
        throw tooLarge(`${maxBytes / MIB} MiB, which is --max-image-size`);
      if (total > checkAt) {
        if (freeDiskMiB(copies.folderOf("")) < MIN_FREE_DISK_MIB) throw diskFull(RESERVE_BYTES);
        checkAt = total + ROOM_CHECK_BYTES;
      }
      yield bytes;
    }
  }
}

class Index {
  readonly #byPath = new Map<string, Indexed>();
  #bytes = 0;

  constructor() {
    this.#set(impliedFolder("."));
  }

  entries(): Indexed[] {
    return [...this.#byPath.values()].toSorted((a, b) => (a.path < b.path ? -1 : 1));
  }

  /** A hard link becomes a copy. Devices and pipes are left out. */
  add(header: Header, data: Pick<Indexed, "offset" | "size" | "content">): void {
    const { name, type, mode, uid, gid, mtime, linkname } = header;
    const entry = { path: normalPath(name), mode: mode & 0o7777, uid, gid, mtimeMs: Number(mtime) || 0 };
    const empty = { offset: 0, size: 0 };
    if (type === "file" || type === "contiguous-file") this.#set({ ...entry, ...data, type: "file" });
    if (type === "directory") this.#set({ ...entry, ...empty, type, content: "" });
    if (type === "symlink") this.#set({ ...entry, ...empty, type, content: linkname ?? "" });
    if (type !== "link") return;
    const original = this.#byPath.get(normalPath(linkname ?? ""));
    if (!original)
      throw invalid(`The upload has a hard link from "${name}" to "${linkname}", which it lacks.`);
    this.#set({ ...original, path: entry.path });
  }

  #set(entry: Indexed): void {
    this.#byPath.set(entry.path, entry);
    this.#bytes += entry.path.length + entry.content.length;
    if (this.#byPath.size > MAX_ENTRIES || this.#bytes > MAX_INDEX_BYTES)
      throw tooLarge(`${MAX_ENTRIES} files`);
    const parent = posix.dirname(entry.path);
    if (!this.#byPath.has(parent)) this.#set(impliedFolder(parent));
  }
}

function impliedFolder(path: string): Indexed {
  return {
    path,
    type: "directory",
    mode: 0o755,
    uid: 0,
    gid: 0,
    mtimeMs: Date.now(),
    offset: 0,
    size: 0,
    content: "",
  };
}

function normalPath(name: string): string {
  const path = posix.normalize(`./${name}`).replace(/\/$/, "");
  if (path.split("/")[0] !== ".." && path.length <= 4096 && !path.includes("\0")) return path;
  throw invalid(
    `The upload has the path ${JSON.stringify(name.slice(0, 200))}, which leads outside it or is too long.`,
  );
}

function tooLarge(limit: string): GloveboxError {
  return new GloveboxError(
    "too_large",
    `The files are over the limit of ${limit}. Leave some out, as with a .dockerignore.`,
  );
}
