/** File operations in one sandbox. They all happen inside it: the host never resolves one of these paths. */
import pLimit from "p-limit";
import { GloveboxError } from "../errors.ts";
import type { Channel } from "./channel.ts";
import { type Entry, parseEntry } from "./entry.ts";
import { errno, explainFailure, type Explanations } from "./failures.ts";
import { type FieldReader, FieldWriter } from "./fields.ts";
import { cleanPath } from "./paths.ts";
import { Operation } from "./protocol.ts";
import { type Stream, StreamEndedError } from "./stream.ts";

/** Operations run as root. The user decides where relative paths start and who owns new files. */
export interface Caller {
  user: string;
  signal?: AbortSignal | undefined;
}

export interface Download {
  /** Of the whole file, when it was opened. Files in /proc claim 0. */
  size: number;
  chunks: AsyncGenerator<Buffer>;
}

const CHANGE_TYPES = ["create", "write", "remove", "rename", "chmod"] as const;

export interface Change {
  type: (typeof CHANGE_TYPES)[number];
  /** Relative to the watched folder. */
  name: string;
  entry?: Entry | undefined;
}

const MAX_WAITING_OPERATIONS = 4096;
const MAX_WATCHES = 32;

export class Files {
  readonly #channel: Channel;
  /** Each running operation takes a process. Kinds queue apart, since a write may be waiting on a read's data. */
  readonly #slots = { read: pLimit(64), write: pLimit(64), brief: pLimit(16) };
  #watchCount = 0;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  async stat(caller: Caller, path: string): Promise<Entry> {
    const stream = await this.#open(caller, request(Operation.stat, caller, path), `inspect "${path}"`, {
      special: { [errno.ENOTDIR]: ["not_found", "a part of the path is not a directory"] },
    });
    return stream.result(parseEntry);
  }

  /** Yields batches, depth first and in name order. */
  async *list(caller: Caller, path: string, depth: number): AsyncGenerator<Entry[]> {
    const stream = await this.#open(
      caller,
      request(Operation.listFolder, caller, path).u32(depth),
      `list "${path}"`,
      { kind: "read" },
    );
    yield* readAll(stream, (fields) => {
      const entries = [];
      while (!fields.isEmpty) entries.push(parseEntry(fields));
      return entries;
    });
  }

  async makeFolder(caller: Caller, path: string): Promise<Entry> {
    const stream = await this.#open(
      caller,
      request(Operation.makeFolder, caller, path),
      `make the directory "${path}"`,
    );
    return stream.result(parseEntry);
  }

  async move(caller: Caller, source: string, destination: string): Promise<Entry> {
    const fields = request(Operation.move, caller, source).string(cleanPath(destination));
    return (await this.#open(caller, fields, `move "${source}" to "${destination}"`)).result(parseEntry);
  }

  async remove(caller: Caller, path: string): Promise<void> {
    const stream = await this.#open(caller, request(Operation.remove, caller, path), `remove "${path}"`);
    await stream.result(() => undefined);
  }

  async read(caller: Caller, path: string, start = 0, length = Number.MAX_SAFE_INTEGER): Promise<Download> {
    const fields = request(Operation.read, caller, path).u64(start).u64(length);
    const stream = await this.#open(caller, fields, `read "${path}"`, { kind: "read" });
    const size = await stream.readFields((header) => header.u64());
    return { size, chunks: readAll(stream, (chunk) => chunk.rest()) };
  }

  /** Replaces the file's contents and metadata, and returns its absolute path. */
  async write(
    caller: Caller,
    path: string,
    data: AsyncIterable<Buffer>,
    metadata: Entry["metadata"],
  ): Promise<string> {
    if (path.endsWith("/")) {
      throw new GloveboxError(
        "invalid_argument",
        `Cannot write "${path}": it names a directory. Add the file's name.`,
      );
    }
    const fields = request(Operation.write, caller, path);
    for (const [key, value] of metadata) fields.string(key).string(value);
    const stream = await this.#open(caller, fields.string(""), `write "${path}"`, { kind: "write" });
    try {
      for await (const chunk of data) await stream.write(chunk);
      stream.endWriting();
      return await stream.result((result) => cleanPath(result.string()));
    } catch (error) {
      throw error instanceof StreamEndedError ? stream.violation("an upload ended early") : error;
    } finally {
      stream.close();
    }
  }

  /** Resolves once the watch is live. It lasts until the caller's signal is aborted. */
  async watch(
    caller: Caller,
    path: string,
    options: { recursive: boolean; withEntries: boolean },
  ): Promise<AsyncGenerator<Change>> {
    if (this.#watchCount >= MAX_WATCHES) {
      throw new GloveboxError(
        "limit_reached",
        `The sandbox has ${MAX_WATCHES} watches, which is the most. Stop one, or watch a parent directory recursively.`,
      );
    }
    const fields = request(Operation.watch, caller, path).u8(options.recursive).u8(options.withEntries);
    const explain = explainFailure(`watch "${path}"`, caller.user);
    const stream = this.#channel.open(fields, { explain, signal: caller.signal });
    this.#watchCount++;
    void stream.finished.then(() => this.#watchCount--);
    await stream.read();
    return readAll(stream, parseChange);
  }

  #open(
    { user, signal }: Caller,
    fields: FieldWriter,
    action: string,
    { kind = "brief", special }: { kind?: "read" | "write" | "brief"; special?: Explanations } = {},
  ): Promise<Stream> {
    if (this.#slots[kind].pendingCount >= MAX_WAITING_OPERATIONS) {
      throw new GloveboxError(
        "limit_reached",
        `${MAX_WAITING_OPERATIONS} file operations are waiting in this sandbox, which is the most. Send fewer at once.`,
      );
    }
    return new Promise((resolve, reject) => {
      this.#slots[kind](() => {
        const stream = this.#channel.open(fields, { explain: explainFailure(action, user, special), signal });
        resolve(stream);
        return stream.finished;
      }).catch(reject);
    });
  }
}

function request(operation: number, { user }: Caller, path: string): FieldWriter {
  return new FieldWriter().u8(operation).string(user).string(cleanPath(path));
}

async function* readAll<T>(stream: Stream, parse: (fields: FieldReader) => T): AsyncGenerator<T> {
  try {
    for (let payload; (payload = await stream.read());) yield stream.parse(payload, parse);
  } finally {
    stream.close();
  }
}

function parseChange(fields: FieldReader): Change {
  const type = CHANGE_TYPES[fields.u8() - 1];
  if (!type) throw new RangeError("unknown change");
  return { type, name: fields.string(), entry: fields.isEmpty ? undefined : parseEntry(fields) };
}
