/** Cuts a stream where its content says, so that bytes which merely moved still fall into the same chunks. */
import { hash } from "node:crypto";

const MIN_BYTES = 768 * 1024;
export const MAX_CHUNK_BYTES = 4 * 1024 * 1024;
/** A gear hash of the last 32 bytes. Its top 18 bits are all zero about once in 256 KiB. */
const SHIFT = 32 - 18;

/** Keyed, so that the chunks' sizes give no known file away. */
export function gearTable(key: Buffer): Int32Array {
  return Int32Array.from({ length: 256 }, (_, byte) =>
    hash("sha256", Buffer.concat([key, Buffer.of(byte)]), "buffer").readInt32LE(),
  );
}

export async function* chunksOf(stream: AsyncIterable<Buffer>, gear: Int32Array): AsyncGenerator<Buffer> {
  let [parts, size, rolling]: [Buffer[], number, number] = [[], 0, 0];

  /** Where in `bytes` the chunk ends, or -1. */
  function findCut(bytes: Buffer): number {
    const end = Math.min(bytes.length, MAX_CHUNK_BYTES - size);
    let value = rolling;
    for (let at = Math.max(0, MIN_BYTES - size); at < end; at++) {
      value = ((value << 1) + gear[bytes[at]!]!) | 0;
      if (value >>> SHIFT === 0) return at + 1;
    }
    rolling = value;
    return size + end === MAX_CHUNK_BYTES ? end : -1;
  }

  for await (let bytes of stream) {
    for (let cut; (cut = findCut(bytes)) >= 0; bytes = bytes.subarray(cut)) {
      yield Buffer.concat([...parts, bytes.subarray(0, cut)]);
      [parts, size, rolling] = [[], 0, 0];
    }
    parts.push(bytes);
    size += bytes.length;
  }
  if (size > 0) yield Buffer.concat(parts);
}
