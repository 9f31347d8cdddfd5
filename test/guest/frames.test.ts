import fc from "fast-check";
import { expect, test } from "vitest";
import { incompleteTailLength } from "../../src/guest/characters.ts";
import { FieldReader, FieldWriter } from "../../src/guest/fields.ts";
import { encodeHeader, FrameDecoder } from "../../src/guest/frames.ts";
import { MAX_PAYLOAD_BYTES, ProtocolError } from "../../src/guest/protocol.ts";

const SEEDED = { seed: 49983, numRuns: 200 };

const bytes = (maxLength) => fc.uint8Array({ maxLength, size: "max" }).map((array) => Buffer.from(array));
const u32 = fc.integer({ min: 0, max: 0xffff_ffff });
const frame = fc.record({ stream: u32, type: fc.nat(255), payload: bytes(200) }, { noNullPrototype: true });
const cuts = fc.array(fc.nat(64));

const encode = (frames) => Buffer.concat(frames.flatMap((each) => [encodeHeader(each), each.payload]));

/** Feeds the decoder pieces of these sizes, then the rest, wiping each piece as a reused buffer would be. */
function decode(wire, sizes = []) {
  const decoder = new FrameDecoder();
  const frames = [];
  let at = 0;
  for (const size of [...sizes, wire.length]) {
    const piece = Buffer.from(wire.subarray(at, (at += size)));
    frames.push(...decoder.push(piece));
    piece.fill(0xff);
  }
  return frames;
}

test("frames come out as they went in, however the bytes are cut", () => {
  fc.assert(
    fc.property(fc.array(frame), cuts, (frames, sizes) => {
      expect(decode(encode(frames), sizes)).toEqual(frames);
    }),
    SEEDED,
  );
});

test("a frame is held back until its last byte", () => {
  fc.assert(
    fc.property(fc.array(frame), frame, fc.nat(), (whole, last, cut) => {
      const tail = encode([last]);
      expect(decode(Buffer.concat([encode(whole), tail.subarray(0, cut % tail.length)]))).toEqual(whole);
    }),
    SEEDED,
  );
});

test("any bytes are either refused or read as frames that spell those bytes", () => {
  const mostlyZero = fc.array(fc.oneof({ arbitrary: fc.constant(0), weight: 6 }, fc.nat(255)), {
    size: "medium",
  });
  const outcomes = new Set();
  fc.assert(
    fc.property(mostlyZero, cuts, (array, sizes) => {
      const wire = Buffer.from(array);
      let read;
      try {
        read = encode(decode(wire, sizes));
      } catch (error) {
        outcomes.add("refused");
        return error instanceof ProtocolError;
      }
      if (read.length > 0) outcomes.add("read");
      return read.equals(wire.subarray(0, read.length));
    }),
    SEEDED,
  );
  expect(outcomes).toEqual(new Set(["refused", "read"]));
});

test("the largest frame passes, and a larger one is refused from its header alone", () => {
  const sized = (size) => ({ stream: 1, type: 3, payload: Buffer.alloc(size) });
  expect(decode(encode([sized(MAX_PAYLOAD_BYTES)]))[0].payload).toHaveLength(MAX_PAYLOAD_BYTES);
  expect(() => decode(encodeHeader(sized(MAX_PAYLOAD_BYTES + 1)))).toThrow(ProtocolError);
});

test("fields come out as they went in, and a payload that is cut short is refused", () => {
  const text = fc.string({ unit: "grapheme" }).filter((value) => !value.includes("\0"));
  const read = (payload) => {
    const fields = new FieldReader(payload);
    return [fields.u8(), fields.u32(), fields.u64(), fields.string()];
  };
  fc.assert(
    fc.property(fc.tuple(fc.nat(255), u32, fc.maxSafeNat(), text), fc.nat(), (values, cut) => {
      const payload = new FieldWriter()
        .u8(values[0])
        .u32(values[1])
        .u64(values[2])
        .string(values[3])
        .finish();
      expect(read(payload)).toEqual(values);
      expect(() => read(payload.subarray(0, cut % payload.length))).toThrow(ProtocolError);
    }),
    SEEDED,
  );
});

test("holding back the incomplete tail leaves the longest run of whole characters", () => {
  fc.assert(
    fc.property(fc.string({ unit: "binary", minLength: 1 }), fc.nat(), (text, cut) => {
      const encoded = Buffer.from(text);
      const piece = encoded.subarray(0, cut % (encoded.length + 1));
      const whole = piece.subarray(0, piece.length - incompleteTailLength(piece));
      expect(whole.toString()).toBe(
        new TextDecoder("utf-8", { ignoreBOM: true }).decode(piece, { stream: true }),
      );
    }),
    SEEDED,
  );
});
