/** File operations in one sandbox. They all happen inside it: the host never resolves one of these paths. */
import { GloveboxError } from "../errors.ts";
import type { Channel } from "./channel.ts";
import { type Entry, parseEntry } from "./entry.ts";
import { errno, explainFailure, type Explanations } from "./failures.ts";
import { type FieldReader, FieldWriter } from "./fields.ts";
import {
  checkNamesFile,
  download,
  type Download,
  type FileStreams,
  readAll,
  readBatches,
  type StreamKind,
  upload,
} from "./file-streams.ts";
import { cleanPath } from "./paths.ts";
import { Operation } from "./protocol.ts";
import type { Stream } from "./stream.ts";

/** Operations run as root. The user decides where relative paths start and who owns new files. */
export interface Caller {
  user: string;
  signal?: AbortSignal | undefined;
}

const CHANGE_TYPES = ["create", "write", "remove", "rename", "chmod"] as const;

export interface Change {
  type: (typeof CHANGE_TYPES)[number];
  /** Relative to the watched folder. */
  name: string;
  entry?: Entry | undefined;
}

const MAX_WATCHES = 32;

export class Files {
  readonly #channel: Channel;
  readonly #streams: FileStreams;
  #watchCount = 0;

  constructor(channel: Channel, streams: FileStreams) {
    this.#channel = channel;
    this.#streams = streams;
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
    yield* readBatches(stream, parseEntry);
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
    return download(await this.#open(caller, fields, `read "${path}"`, { kind: "read" }));
  }

  /** Replaces the file's contents and metadata, and returns its absolute path. */
  async write(
    caller: Caller,
    path: string,
    data: AsyncIterable<Buffer>,
    metadata: Entry["metadata"],
  ): Promise<string> {
    checkNamesFile(path);
    const fields = request(Operation.write, caller, path);
    for (const [key, value] of metadata) fields.string(key).string(value);
    const stream = await this.#open(caller, fields.string(""), `write "${path}"`, { kind: "write" });
    return upload(stream, data, (result) => cleanPath(result.string()));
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
    { kind = "brief", special }: { kind?: StreamKind; special?: Explanations } = {},
  ): Promise<Stream> {
    return this.#streams.open(kind, fields, { explain: explainFailure(action, user, special), signal });
  }
}

function request(operation: number, { user }: Caller, path: string): FieldWriter {
  return new FieldWriter().u8(operation).string(user).string(cleanPath(path));
}

function parseChange(fields: FieldReader): Change {
  const type = CHANGE_TYPES[fields.u8() - 1];
  if (!type) throw new RangeError("unknown change");
  return { type, name: fields.string(), entry: fields.isEmpty ? undefined : parseEntry(fields) };
}
