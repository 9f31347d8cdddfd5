/** Scrubs gRPC's frames without trusting them, since the sandbox may have chosen the bytes around an echo. */
import { keepingLength, Scrubber, type Swap } from "./scrubber.ts";

/** Messages often end with this much of a value by chance, and a client may say no more until it has the message. */
const MAX_RELEASED_BYTES = 3;
const MAX_WAITING_HEADERS = 1024;

/** Protobuf counts the bytes of every field, so what replaces a secret has its length. */
export class GrpcScrubber {
  /** Sees the payloads end to end, for a value that spans messages. */
  readonly #payloads: ReleasingScrubber;
  /** Sees the frames whole, for a value that overlaps a header. */
  readonly #frames: ReleasingScrubber;
  /** Headers that wait behind held bytes, each with the count of payload bytes before it. */
  readonly #waiting: { header: Buffer; at: number }[] = [];
  #taken = 0;
  #given = 0;

  constructor(swaps: Swap[]) {
    const fitted = keepingLength(swaps);
    [this.#payloads, this.#frames] = [new ReleasingScrubber(fitted), new ReleasingScrubber(fitted)];
  }

  beginMessage(header: Buffer): void {
    if (this.#waiting.push({ header, at: this.#taken }) > MAX_WAITING_HEADERS)
      throw new Error("too many gRPC messages wait behind what may be a secret");
  }

  push(piece: Buffer): Buffer[] {
    this.#taken += piece.length;
    return this.#framed(this.#payloads.push(piece));
  }

  endMessage(): Buffer[] {
    return [...this.#framed(this.#payloads.release()), this.#frames.release()];
  }

  finish(): Buffer[] {
    return [...this.#framed(this.#payloads.finish()), this.#frames.finish()];
  }

  #framed(payload: Buffer): Buffer[] {
    const start = this.#given;
    this.#given += payload.length;
    const parts: Buffer[] = [];
    let from = 0;
    while (this.#waiting[0] && this.#waiting[0].at <= this.#given) {
      const { header, at } = this.#waiting.shift()!;
      parts.push(payload.subarray(from, at - start), header);
      from = at - start;
    }
    parts.push(payload.subarray(from));
    return parts.filter(({ length }) => length > 0).map((part) => this.#frames.push(part));
  }
}

/** Can let a few held bytes go early, and still replaces the rest of a value that they turn out to begin. */
class ReleasingScrubber {
  readonly #scrubber: Scrubber;
  #released = 0;

  /** The swaps must keep lengths. */
  constructor(swaps: Swap[]) {
    this.#scrubber = new Scrubber(swaps);
  }

  push(bytes: Buffer): Buffer {
    return this.#withoutReleased(this.#scrubber.push(bytes));
  }

  release(): Buffer {
    const held = this.#scrubber.peek();
    if (held.length > MAX_RELEASED_BYTES) return Buffer.alloc(0);
    const fresh = held.subarray(this.#released);
    this.#released = held.length;
    return fresh;
  }

  finish(): Buffer {
    return this.#withoutReleased(this.#scrubber.finish());
  }

  #withoutReleased(bytes: Buffer): Buffer {
    const count = Math.min(this.#released, bytes.length);
    this.#released -= count;
    return bytes.subarray(count);
  }
}
