import { randomBytes } from "node:crypto";

const BLOCK = randomBytes(2 ** 20);

export function randomStream(sizeMiB: number, signal: AbortSignal): ReadableStream<Uint8Array> {
  let sentMiB = 0;
  return new ReadableStream({
    pull(controller) {
      signal.throwIfAborted();
      if (sentMiB++ < sizeMiB) controller.enqueue(BLOCK);
      else controller.close();
    },
  });
}
