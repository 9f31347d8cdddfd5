/** A stream's size and speed. */

const MIB = 2 ** 20;

export async function countBytes(stream: AsyncIterable<Uint8Array>, signal: AbortSignal): Promise<number> {
  let bytes = 0;
  for await (const chunk of stream) {
    signal.throwIfAborted();
    bytes += chunk.length;
  }
  return bytes;
}

/** `move` resolves with the number of bytes that arrived. */
export async function mibPerSecond(sizeMiB: number, move: () => Promise<number>): Promise<number> {
  const startedAt = performance.now();
  const bytes = await move();
  const seconds = (performance.now() - startedAt) / 1000;
  if (bytes !== sizeMiB * MIB) throw new Error(`${bytes} bytes arrived, of ${sizeMiB * MIB}.`);
  return sizeMiB / seconds;
}
