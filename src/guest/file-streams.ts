/** The streams of file operations: how many run at once, and how their data moves. */
import pLimit from "p-limit";
import { GloveboxError } from "../errors.ts";
import type { Channel } from "./channel.ts";
import type { FieldReader, FieldWriter } from "./fields.ts";
import { type Stream, StreamEndedError, type StreamOptions } from "./stream.ts";

export type StreamKind = "read" | "write" | "brief";

export interface Download {
  /** Of the whole file, when it was opened. Files in /proc claim 0. */
  size: number;
  chunks: AsyncGenerator<Buffer>;
}

const MAX_WAITING_OPERATIONS = 4096;

export class FileStreams {
  readonly #channel: Channel;
  /** Each running operation takes a process. Kinds queue apart, since a write may be waiting on a read's data. */
  readonly #slots = { read: pLimit(64), write: pLimit(64), brief: pLimit(16) };

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  open(kind: StreamKind, request: FieldWriter, options: StreamOptions): Promise<Stream> {
    if (this.#slots[kind].pendingCount >= MAX_WAITING_OPERATIONS) {
      throw new GloveboxError(
        "limit_reached",
        `${MAX_WAITING_OPERATIONS} file operations are waiting in this sandbox or volume, which is the most. Send fewer at once.`,
      );
    }
    return new Promise((resolve, reject) => {
      this.#slots[kind](() => {
        const stream = this.#channel.open(request, options);
        resolve(stream);
        return stream.finished;
      }).catch(reject);
    });
  }
}

export async function* readAll<T>(stream: Stream, parse: (fields: FieldReader) => T): AsyncGenerator<T> {
  try {
    for (let payload; (payload = await stream.read());) yield stream.parse(payload, parse);
  } finally {
    stream.close();
  }
}

/** Each frame holds whole entries. */
export function readBatches<T>(stream: Stream, parse: (fields: FieldReader) => T): AsyncGenerator<T[]> {
  return readAll(stream, (fields) => {
    const entries = [];
    while (!fields.isEmpty) entries.push(parse(fields));
    return entries;
  });
}

export async function download(stream: Stream): Promise<Download> {
  const size = await stream.readFields((header) => header.u64());
  return { size, chunks: readAll(stream, (chunk) => chunk.rest()) };
}

export async function upload<T>(
  stream: Stream,
  data: AsyncIterable<Buffer>,
  parseResult: (fields: FieldReader) => T,
): Promise<T> {
  try {
    for await (const chunk of data) await stream.write(chunk);
    stream.endWriting();
    return await stream.result(parseResult);
  } catch (error) {
    throw error instanceof StreamEndedError ? stream.violation("an upload ended early") : error;
  } finally {
    stream.close();
  }
}

export function checkNamesFile(path: string): void {
  if (!path.endsWith("/")) return;
  throw new GloveboxError(
    "invalid_argument",
    `Cannot write "${path}": it names a directory. Add the file's name.`,
  );
}
