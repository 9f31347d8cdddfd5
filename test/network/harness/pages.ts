/** What a mock host answers, unless a test gives it a handler of its own. */
import { createHash } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

/** Over HTTP/2 the two are Node's compatible classes. */
export type Handler = (request: IncomingMessage, response: ServerResponse) => unknown;

const BLOCK = createHash("shake256", { outputLength: 256 * 1024 }).digest();

/** The same bytes each time. Each block starts with its offset, so a lost or repeated one changes the hash. */
export function* bulkBytes(size: number): Generator<Buffer> {
  for (let offset = 0; offset < size; offset += BLOCK.length) {
    const block = Buffer.from(BLOCK);
    block.writeDoubleBE(offset);
    yield block.subarray(0, size - offset);
  }
}

/** In the form `SIZE SHA256`. */
export async function digestOf(chunks: Iterable<Buffer> | AsyncIterable<Buffer>): Promise<string> {
  const hash = createHash("sha256");
  let size = 0;
  for await (const chunk of chunks) {
    hash.update(chunk);
    size += chunk.length;
  }
  return `${size} ${hash.digest("hex")}`;
}

export async function standardPages(name: string, request: IncomingMessage, response: ServerResponse) {
  const { method, url, headers, httpVersion } = request;
  const { pathname, searchParams } = new URL(url!, "http://mock");
  switch (pathname) {
    case "/echo":
      response.setHeader("Content-Type", "application/json");
      return response.end(JSON.stringify({ method, url, headers, httpVersion, body: await text(request) }));
    case "/bytes": {
      const size = Number(searchParams.get("size"));
      response.setHeader("Content-Length", size);
      return pipeline(Readable.from(bulkBytes(size), { objectMode: false }), response);
    }
    case "/digest":
      return response.end(await digestOf(request));
    case "/events": {
      response.setHeader("Content-Type", "text/event-stream");
      let count = 0;
      const timer = setInterval(() => response.write(`data: ${++count}\n\n`), 50);
      return response.on("close", () => clearInterval(timer));
    }
    case "/redirect":
      return response.writeHead(302, { Location: searchParams.get("to")! }).end();
    default:
      return response.end(`hello from ${name}`);
  }
}
