/** Splits the channel's bytes into frames: u32 payload size, u32 stream, u8 type, then the payload. */
import { borrowBuffer } from "../recycled-buffers.ts";
import { FRAME_HEADER_BYTES, MAX_PAYLOAD_BYTES, ProtocolError } from "./protocol.ts";

export interface Frame {
  stream: number;
  type: number;
  payload: Buffer;
}

export function encodeHeader({ stream, type, payload }: Frame): Buffer {
  const header = Buffer.allocUnsafe(FRAME_HEADER_BYTES);
  header.writeUInt32LE(payload.length, 0);
  header.writeUInt32LE(stream, 4);
  header.writeUInt8(type, 8);
  return header;
}

/** Holds one frame at most, however the bytes are cut. Payloads are copies, so the caller may reuse its buffer. */
export class FrameDecoder {
  readonly #header = Buffer.alloc(FRAME_HEADER_BYTES);
  /** Absent while the header is being filled. */
  #payload: Buffer | undefined;
  #filled = 0;

  *push(bytes: Buffer): Generator<Frame> {
    for (let at = 0; ;) {
      const target = this.#payload ?? this.#header;
      const copied = bytes.copy(target, this.#filled, at);
      at += copied;
      this.#filled += copied;
      if (this.#filled < target.length) return;

      this.#filled = 0;
      if (this.#payload) {
        this.#payload = undefined;
        yield { stream: this.#header.readUInt32LE(4), type: this.#header.readUInt8(8), payload: target };
      } else {
        const size = this.#header.readUInt32LE(0);
        if (size > MAX_PAYLOAD_BYTES) throw new ProtocolError(`a frame claims ${size} bytes`);
        this.#payload = borrowBuffer(size);
      }
    }
  }
}
