/**
 * Buffers for bulk traffic. A fresh one for each chunk is cold in the processor's cache and soon forces a full
 * collection, which together cost about as much as the system calls that move the bytes.
 */

const SIZES = [64 * 1024, 128 * 1024, 256 * 1024];
const MIN_BYTES = 32 * 1024;
const MAX_SPARES = 8;

const spares = new Map<number, ArrayBufferLike[]>(SIZES.map((size) => [size, []]));
const lent = new WeakSet<Buffer>();

/** Like `Buffer.allocUnsafe`. It need not be given back. */
export function borrowBuffer(size: number): Buffer {
  const capacity = size < MIN_BYTES ? undefined : SIZES.find((candidate) => candidate >= size);
  if (!capacity) return Buffer.allocUnsafe(size);
  const buffer = Buffer.from(spares.get(capacity)!.pop() ?? Buffer.allocUnsafeSlow(capacity).buffer, 0, size);
  lent.add(buffer);
  return buffer;
}

/** Only for the sole holder of a buffer. A part of one, or one that was not borrowed, is left alone. */
export function recycleBuffer(buffer: Buffer): void {
  if (!lent.delete(buffer)) return;
  const ofSize = spares.get(buffer.buffer.byteLength)!;
  if (ofSize.length < MAX_SPARES) ofSize.push(buffer.buffer);
}
