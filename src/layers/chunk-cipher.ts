/**
 * A chunk at rest: a version byte, a nonce, and its Brotli-compressed bytes under AES-256-GCM, bound to its id.
 * The id is a keyed hash of the plain bytes, so only the team can tell which content it has. All of the work
 * happens off the main thread.
 */
import { randomBytes, subtle, type webcrypto } from "node:crypto";
import { promisify } from "node:util";
import { brotliCompress, brotliDecompress, constants } from "node:zlib";
import { gearTable, MAX_CHUNK_BYTES } from "./chunker.ts";

const VERSION = 1;
const NONCE_BYTES = 12;
const OUTPUT = { chunkSize: 1024 * 1024 };

export class ChunkCipher {
  readonly gear: Int32Array;
  readonly #namingKey: Promise<webcrypto.CryptoKey>;
  readonly #sealingKey: Promise<webcrypto.CryptoKey>;

  constructor(keyFor: (purpose: string) => Buffer) {
    this.gear = gearTable(keyFor("chunk boundaries"));
    this.#namingKey = subtle.importKey("raw", keyFor("chunk ids"), { name: "HMAC", hash: "SHA-256" }, false, [
      "sign",
    ]);
    this.#sealingKey = subtle.importKey("raw", keyFor("chunks"), "AES-GCM", false, ["encrypt", "decrypt"]);
  }

  async idOf(plain: Buffer): Promise<string> {
    return Buffer.from(await subtle.sign("HMAC", await this.#namingKey, plain)).toString("hex");
  }

  async seal(id: string, plain: Buffer): Promise<Buffer> {
    const params = { [constants.BROTLI_PARAM_QUALITY]: 2, [constants.BROTLI_PARAM_SIZE_HINT]: plain.length };
    const compressed = await promisify(brotliCompress)(plain, { ...OUTPUT, params });
    const nonce = randomBytes(NONCE_BYTES);
    const sealed = await subtle.encrypt(algorithm(id, nonce), await this.#sealingKey, compressed);
    return Buffer.concat([Buffer.of(VERSION), nonce, new Uint8Array(sealed)]);
  }

  /** Resolves to nothing unless these are the very bytes that were sealed under this id. */
  async open(id: string, stored: Buffer): Promise<Buffer | undefined> {
    if (stored[0] !== VERSION) return undefined;
    const [nonce, sealed] = [stored.subarray(1, 1 + NONCE_BYTES), stored.subarray(1 + NONCE_BYTES)];
    const compressed = await subtle
      .decrypt(algorithm(id, nonce), await this.#sealingKey, sealed)
      .catch(() => undefined);
    return (
      compressed && promisify(brotliDecompress)(compressed, { ...OUTPUT, maxOutputLength: MAX_CHUNK_BYTES })
    );
  }
}

function algorithm(id: string, nonce: Buffer): webcrypto.AesGcmParams {
  return { name: "AES-GCM", iv: nonce, additionalData: Buffer.from(`${VERSION} ${id}`) };
}
