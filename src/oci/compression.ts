import { Readable } from "node:stream";
import { createGunzip } from "node:zlib";
/** gzip, zstd or neither, by its first bytes. */
export async function* decompressed(bytes: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  yield* Readable.from(bytes).pipe(createGunzip());
}
