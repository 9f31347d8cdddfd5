/** Reading a handshake from a stream while leaving the rest for whoever comes next. */
import type { Readable } from "node:stream";

/** Resolves when there is something to read, or never will be, or `signal` is aborted. */
export function whenReadable(stream: Readable, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (stream.destroyed || stream.readableEnded) return resolve();
    const events = ["readable", "end", "close"];
    const settle = (): void => {
      for (const event of events) stream.off(event, settle);
      resolve();
    };
    for (const event of events) stream.on(event, settle);
    signal?.addEventListener("abort", settle);
  });
}

/** Rejects if the stream ends first. */
export async function readExactly(stream: Readable, size: number): Promise<Buffer> {
  const parts: Buffer[] = [];
  for (let missing = size; missing > 0;) {
    const part = stream.read(Math.min(missing, stream.readableLength) || undefined) as Buffer | null;
    if (part) {
      parts.push(part);
      missing -= part.length;
    } else if (stream.destroyed || stream.readableEnded) {
      throw stream.errored ?? new Error("the connection was closed");
    } else {
      await whenReadable(stream);
    }
  }
  return Buffer.concat(parts);
}
