/** Scrubbing for each way in which a response's bytes are packed. */
import { Transform } from "node:stream";
import { createBrotliDecompress, createUnzip } from "node:zlib";
import { GrpcScrubber } from "./grpc-scrubber.ts";
import { keepingLength, Scrubber, type Swap } from "./scrubber.ts";

const DECODERS = new Map<string, () => Transform>([
  ["gzip", createUnzip],
  ["x-gzip", createUnzip],
  ["deflate", createUnzip],
  ["br", createBrotliDecompress],
]);

/** The stages that a body goes through, or nothing if the gate cannot read it. */
export function bodyScrubbers(
  swaps: Swap[],
  contentType = "",
  contentEncoding = "",
): Transform[] | undefined {
  const encoding = contentEncoding.trim().toLowerCase();
  const decoder = DECODERS.get(encoding);
  if (!decoder && encoding !== "" && encoding !== "identity") return undefined;
  const hasGrpcFrames = /^application\/(grpc(-web)?(\+|;|$)|connect\+)/i.test(contentType);
  return [...(decoder ? [decoder()] : []), hasGrpcFrames ? scrubGrpc(swaps) : scrubBytes(swaps)];
}

function scrubBytes(swaps: Swap[]): Transform {
  const scrubber = new Scrubber(swaps);
  return new Transform({
    transform: (bytes: Buffer, _encoding, done) => done(null, scrubber.push(bytes)),
    flush: (done) => done(null, scrubber.finish()),
  });
}

interface Framing {
  /** The size of the header that these bytes begin, as far as they tell. */
  headerSize(start: Buffer): number;
  /** Throws if the frame cannot be scrubbed. */
  payloadSize(header: Buffer): number;
  /** Called for each piece of a frame's payload, and once if it is empty. */
  rewrite(header: Buffer, piece: Buffer, where: { isFirst: boolean; isLast: boolean }): Buffer[];
  /** What is still held after the last frame. */
  finish?(): Buffer[];
}

/** Holds no frame whole. */
function reframe(framing: Framing): Transform {
  let header: Buffer = Buffer.alloc(0);
  let remaining: number | undefined;
  let isFirst = true;

  function* take(bytes: Buffer): Generator<Buffer> {
    while (bytes.length > 0) {
      if (remaining === undefined) {
        const missing = framing.headerSize(header) - header.length;
        header = Buffer.concat([header, bytes.subarray(0, missing)]);
        bytes = bytes.subarray(missing);
        if (header.length < framing.headerSize(header)) continue;
        [remaining, isFirst] = [framing.payloadSize(header), true];
      }
      const piece = bytes.subarray(0, remaining);
      bytes = bytes.subarray(piece.length);
      remaining -= piece.length;
      yield* framing.rewrite(header, piece, { isFirst, isLast: remaining === 0 });
      isFirst = false;
      if (remaining === 0) [header, remaining] = [Buffer.alloc(0), undefined];
    }
  }

  return new Transform({
    transform(bytes: Buffer, _encoding, done) {
      try {
        done(null, Buffer.concat([...take(bytes)]));
      } catch (error) {
        done(error as Error);
      }
    },
    flush(done) {
      if (header.length > 0) done(new Error("the last frame was cut short"));
      else done(null, Buffer.concat(framing.finish?.() ?? []));
    },
  });
}

/** A message, the end of a Connect stream, and gRPC-Web's trailers. */
const GRPC_FLAGS = [0, 2, 0x80];

function scrubGrpc(swaps: Swap[]): Transform {
  const scrubber = new GrpcScrubber(swaps);
  return reframe({
    headerSize: () => 5,
    payloadSize(header) {
      if (!GRPC_FLAGS.includes(header[0]!)) throw new Error("a gRPC message is compressed or not framed");
      return header.readUInt32BE(1);
    },
    rewrite(header, piece, { isFirst, isLast }) {
      if (isFirst) scrubber.beginMessage(header);
      return [...scrubber.push(piece), ...(isLast ? scrubber.endMessage() : [])];
    },
    finish: () => scrubber.finish(),
  });
}

const FRAME = { final: 0x80, extensions: 0x70, control: 0x08, opcode: 0x0f, masked: 0x80, size: 0x7f };

/** For what a server sends. A message that changes is sent on in fragments of the gate's own. */
export function scrubWebSocket(swaps: Swap[]): Transform {
  const [messages, controls] = [new Scrubber(swaps), new Scrubber(keepingLength(swaps))];
  return reframe({
    headerSize: (start) => ({ 126: 4, 127: 10 })[(start[1] ?? 0) & FRAME.size] ?? 2,
    payloadSize(header) {
      if (header[0]! & FRAME.extensions || header[1]! & FRAME.masked)
        throw new Error("a WebSocket frame is compressed or masked");
      if (header.length === 10) return Number(header.readBigUInt64BE(2));
      return header.length === 4 ? header.readUInt16BE(2) : header[1]!;
    },
    rewrite(header, piece, { isFirst, isLast }) {
      if (header[0]! & FRAME.control)
        return [...(isFirst ? [header] : []), isLast ? controls.finish(piece) : controls.push(piece)];
      const isFinal = isLast && (header[0]! & FRAME.final) !== 0;
      const payload = isFinal ? messages.finish(piece) : messages.push(piece);
      const flags = (isFinal ? FRAME.final : 0) | (isFirst ? header[0]! & FRAME.opcode : 0);
      return [webSocketHeader(flags, payload.length), payload];
    },
  });
}

function webSocketHeader(flags: number, size: number): Buffer {
  if (size < 126) return Buffer.of(flags, size);
  if (size <= 0xffff) return Buffer.of(flags, 126, size >> 8, size & 0xff);
  const header = Buffer.concat([Buffer.of(flags, 127), Buffer.alloc(8)]);
  header.writeBigUInt64BE(BigInt(size), 2);
  return header;
}
