/** Small pieces of plain HTTP that every surface uses. */
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Readable } from "node:stream";
import { GloveboxError, messageOf } from "../errors.ts";

export const MAX_TRANSFER_STALL_MS = 10 * 60_000;

export function header(request: IncomingMessage, name: string): string | undefined {
  return request.headers[name] as string | undefined;
}

/** Aborted when the client goes away or the response ends early. */
export function clientGone(response: ServerResponse): AbortSignal {
  const controller = new AbortController();
  if (response.destroyed) controller.abort();
  response.once("close", () => response.writableFinished || controller.abort());
  return controller.signal;
}

export function tooLarge(limitBytes: number): GloveboxError {
  return new GloveboxError(
    "too_large",
    `The request is over the limit of ${limitBytes / 2 ** 20} MiB. Send less at once.`,
  );
}

/** The request's chunks. Stopping early leaves the connection open, so that an error can still be sent. */
export function chunksOf(request: Readable): AsyncIterable<Buffer> {
  return request.iterator({ destroyOnReturn: false });
}

export function readBody(request: IncomingMessage, limitBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    if (Number(header(request, "content-length")) > limitBytes) throw tooLarge(limitBytes);
    const chunks: Buffer[] = [];
    let size = 0;
    request.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= limitBytes) chunks.push(chunk);
      else reject(tooLarge(limitBytes));
    });
    request.on("end", () => resolve(Buffer.concat(chunks))).on("error", reject);
  });
}

export function parseJson(bytes: Buffer): unknown {
  try {
    return bytes.length === 0 ? {} : JSON.parse(new TextDecoder().decode(bytes));
  } catch (error) {
    throw new GloveboxError("invalid_argument", `The body is not valid JSON: ${messageOf(error)}`);
  }
}

export function sendJson(
  response: ServerResponse,
  status: number,
  body: object,
  headers: Record<string, string> = {},
): void {
  const text = JSON.stringify(body);
  response.writeHead(status, {
    "content-type": "application/json",
    "content-length": Buffer.byteLength(text),
    ...headers,
  });
  response.end(text);
}

/** Resolves when the client is ready for more. */
export async function send(
  response: ServerResponse,
  chunk: Buffer | string,
  signal: AbortSignal,
): Promise<void> {
  signal.throwIfAborted();
  if (!response.write(chunk)) await once(response, "drain", { signal });
}
