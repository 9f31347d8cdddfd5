/** A payload's fields: little-endian numbers, and strings as a u32 size and the bytes. */
import { GloveboxError } from "../errors.ts";
import { ProtocolError } from "./protocol.ts";

export class FieldWriter {
  readonly #parts: Buffer[] = [];

  u8(value: number | boolean): this {
    this.#reserve(1).writeUInt8(Number(value));
    return this;
  }

  u32(value: number): this {
    this.#reserve(4).writeUInt32LE(value);
    return this;
  }

  u64(value: number): this {
    this.#reserve(8).writeBigUInt64LE(BigInt(value));
    return this;
  }

  bytes(value: Buffer): this {
    this.u32(value.length).#parts.push(value);
    return this;
  }

  /** The agent reads C strings, which a NUL would silently cut short. */
  string(value: string): this {
    if (value.includes("\0")) {
      throw new GloveboxError(
        "invalid_argument",
        "A path, user, argument or variable holds a NUL character, which Linux does not allow. Remove it.",
      );
    }
    return this.bytes(Buffer.from(value));
  }

  strings(values: string[]): this {
    this.u32(values.length);
    for (const value of values) this.string(value);
    return this;
  }

  finish(): Buffer {
    return Buffer.concat(this.#parts);
  }

  #reserve(size: number): Buffer {
    const part = Buffer.allocUnsafe(size);
    this.#parts.push(part);
    return part;
  }
}

export class FieldReader {
  readonly #payload: Buffer;
  #at = 0;

  constructor(payload: Buffer) {
    this.#payload = payload;
  }

  get isEmpty(): boolean {
    return this.#at === this.#payload.length;
  }

  u8(): number {
    return this.#payload.readUInt8(this.#advance(1));
  }

  u32(): number {
    return this.#payload.readUInt32LE(this.#advance(4));
  }

  i64(): number {
    return Number(this.#payload.readBigInt64LE(this.#advance(8)));
  }

  /** A size or an offset. */
  u64(): number {
    const value = this.i64();
    if (value < 0) throw new ProtocolError("a size is out of range");
    return value;
  }

  string(): string {
    const size = this.u32();
    return this.#payload.toString("utf8", this.#advance(size), this.#at);
  }

  rest(): Buffer {
    return this.#payload.subarray(this.#advance(this.#payload.length - this.#at));
  }

  #advance(size: number): number {
    if (size > this.#payload.length - this.#at) throw new ProtocolError("a payload ends early");
    this.#at += size;
    return this.#at - size;
  }
}
