/** However a response is cut into chunks and frames, scrubbing it equals scrubbing it whole. */
import { Readable, type Transform } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { bodyScrubbers, scrubWebSocket } from "../../../src/gate/scrub-streams.ts";
import { keepingLength, Scrubber, type Swap, swapsFor } from "../../../src/gate/scrubber.ts";
import { LENGTH } from "../../support/seeds.ts";

const SEEDED = { seed: 443, numRuns: 250 * LENGTH };
const VALUE = "-dummy-value-0123456789-0123456789-0123456789-0123456789";
const SWAPS = swapsFor(VALUE, "placeholder");
const [FINAL, BINARY, PING] = [0x80, 2, 9];

/** Few letters, so that secrets overlap, repeat and begin one another. */
const text = (minLength: number, maxLength: number, letters = "abc") =>
  fc
    .string({ unit: fc.constantFrom(...letters.split("")), minLength, maxLength, size: "max" })
    .map((s) => Buffer.from(s));
const anySwaps = fc.uniqueArray(fc.record({ find: text(1, 5), put: text(0, 7, "aXY") }), {
  maxLength: 4,
  selector: ({ find }) => String(find),
});
const anySizes = fc.array(fc.integer({ min: 1, max: 20 }), { minLength: 1 });

/** At each place, the longest secret that starts there. */
function model(bytes: Buffer, swaps: Swap[]): string {
  let [rest, result] = [String(bytes), ""];
  while (rest) {
    const matches = swaps.filter(({ find }) => rest.startsWith(String(find)));
    const [longest] = matches.toSorted((a, b) => b.find.length - a.find.length);
    result += longest ? String(longest.put) : rest[0];
    rest = rest.slice(longest?.find.length ?? 1);
  }
  return result;
}

function cut(bytes: Buffer, sizes: number[]): Buffer[] {
  const chunks = [];
  for (let at = 0; at < bytes.length; at += chunks.at(-1)!.length)
    chunks.push(bytes.subarray(at, at + sizes[chunks.length % sizes.length]));
  return chunks;
}

function through(stage: Transform, chunks: Buffer[]): Promise<Buffer> {
  return buffer(Readable.from(chunks).pipe(stage));
}

function grpcStage(swaps: Swap[]): Transform {
  return bodyScrubbers(swaps, "application/grpc")![0];
}

/** All that a client gets, even if the stream then fails. */
async function grpcOutput(chunks: Buffer[]): Promise<string> {
  let output = "";
  const stage = grpcStage(SWAPS).on("data", (bytes: Buffer) => (output += bytes.toString("latin1")));
  await pipeline(Readable.from(chunks), stage).catch(() => undefined);
  return output;
}

function grpcFrame(payload: Buffer): Buffer {
  return Buffer.concat([Buffer.of(0, 0, 0, payload.length >> 8, payload.length & 255), payload]);
}

function webSocketFrame(flags: number, payload: Buffer): Buffer {
  const { length } = payload;
  const long = [127, 0, 0, 0, 0, 0, length >> 16, length >> 8, length];
  const size = length < 126 ? [length] : length < 0x1_0000 ? [126, length >> 8, length] : long;
  return Buffer.concat([Buffer.of(flags, ...size), payload]);
}

/** Checks the frames' order as a client would. */
function readWebSocket(bytes: Buffer): string[] {
  const events = [];
  let message: string | undefined;
  while (bytes.length > 0) {
    const start = { 126: 4, 127: 10 }[bytes[1]] ?? 2;
    const end =
      start + (start === 2 ? bytes[1] : start === 4 ? bytes.readUInt16BE(2) : bytes.readUInt32BE(6));
    const [flags, payload] = [bytes[0], bytes.toString("latin1", start, end)];
    bytes = bytes.subarray(end);
    if (flags === (FINAL | PING)) {
      events.push(`ping ${payload}`);
      continue;
    }
    expect(flags & ~FINAL).toBe(message === undefined ? BINARY : 0);
    message = (message ?? "") + payload;
    if (!(flags & FINAL)) continue;
    events.push(message);
    message = undefined;
  }
  return events;
}

test("bytes", () => {
  const property = fc.property(anySwaps, text(0, 80), anySizes, (swaps, bytes, sizes) => {
    const scrubber = new Scrubber(swaps);
    const parts = cut(bytes, sizes).map((chunk) => scrubber.push(chunk));
    expect(parts.join("") + String(scrubber.finish())).toBe(model(bytes, swaps));
    expect(scrubber.header(String(bytes))).toBe(model(bytes, swaps));
    // Nothing waits behind a byte that is in no secret.
    expect(String(scrubber.push(Buffer.concat([bytes, Buffer.from("\n")])))).toBe(`${model(bytes, swaps)}\n`);
  });
  fc.assert(property, { ...SEEDED, numRuns: 1500 * LENGTH });
});

test("gRPC messages", async () => {
  // No secret runs on into the next message, or is spelt by a length.
  const message = text(0, 300)
    .map((bytes) => (bytes.length > 0 ? Buffer.concat([bytes, Buffer.from("\n")]) : bytes))
    .filter(({ length }) => !"abc".includes(String.fromCharCode(length & 255)));
  const messages = fc.array(message, { maxLength: 4 });
  const property = fc.asyncProperty(anySwaps, messages, anySizes, async (swaps, payloads, sizes) => {
    const output = await through(grpcStage(swaps), cut(Buffer.concat(payloads.map(grpcFrame)), sizes));
    const scrub = (bytes: Buffer) => Buffer.from(model(bytes, keepingLength(swaps)));
    // Once as a payload, and once as part of its frame.
    const expected = payloads.map((payload) => grpcFrame(scrub(scrub(payload))));
    expect(output.toString("latin1")).toBe(Buffer.concat(expected).toString("latin1"));
  });
  await fc.assert(property, SEEDED);
});

test.for([1, 7, 1000])("a value that overlaps a gRPC header, in chunks of %d bytes", async (size) => {
  const inLength = [0, 1, 2, 3, 4].map((count) => Buffer.alloc(count));
  const afterPayload = Array.from(VALUE, (_, count) => Buffer.of(0, 0, 0, 0, count));

  for (const before of [...inLength, ...afterPayload]) {
    const output = await grpcOutput(cut(Buffer.concat([before, Buffer.from(`${VALUE} is invalid`)]), [size]));
    expect(output).not.toContain(VALUE.slice(0, 4));
    expect(output).not.toContain("0123");
  }
});

test("a value that spans gRPC messages", async () => {
  const masked = "placeholder".padEnd(VALUE.length, "*");
  const frames = (whole: string, at: number) =>
    [whole.slice(0, at), "", whole.slice(at)].map((part) => grpcFrame(Buffer.from(part)));

  for (let at = 1; at < VALUE.length; at++) {
    const expected = at <= 3 ? VALUE.slice(0, at) + masked.slice(at) : masked;
    expect(await grpcOutput(frames(VALUE, at))).toBe(frames(expected, at).join(""));
  }
});

test("a gRPC message that ends like the start of a value arrives", async () => {
  const [brief, longer] = [3, 10].map((count) => grpcFrame(Buffer.from(`a${VALUE.slice(0, count)}`)));
  const stage = grpcStage(SWAPS);

  stage.write(brief);
  expect(stage.read()).toEqual(brief);
  expect(await through(stage, [longer, longer])).toEqual(Buffer.concat([longer, longer]));
});

test("empty gRPC messages do not pile up behind the start of a value", async () => {
  const chunks = [grpcFrame(Buffer.from(VALUE.slice(0, 10))), Buffer.alloc(5 * 2000)];
  await expect(through(grpcStage(SWAPS), chunks)).rejects.toThrow("too many");
});

test.for([2, 0x80])("a gRPC frame with the flags %d passes", async (flags) => {
  const frame = Buffer.of(flags, 0, 0, 0, 1, 97);
  expect(await through(grpcStage(SWAPS), [frame])).toEqual(frame);
});

test("WebSocket messages, with pings between their fragments", async () => {
  const fragment = fc.record({ ping: fc.option(text(0, 20)), payload: text(0, 140) });
  const anyMessages = fc.array(fc.array(fragment, { minLength: 1, maxLength: 3 }), { maxLength: 3 });
  const property = fc.asyncProperty(anySwaps, anyMessages, anySizes, async (swaps, messages, sizes) => {
    const frames = messages.flatMap((fragments) =>
      fragments.flatMap(({ ping, payload }, index) => [
        ...(ping ? [webSocketFrame(FINAL | PING, ping)] : []),
        webSocketFrame((index === 0 ? BINARY : 0) | (index === fragments.length - 1 ? FINAL : 0), payload),
      ]),
    );
    const expected = messages.flatMap((fragments) => [
      ...fragments.flatMap(({ ping }) => (ping ? [`ping ${model(ping, keepingLength(swaps))}`] : [])),
      model(Buffer.concat(fragments.map(({ payload }) => payload)), swaps),
    ]);
    const output = await through(scrubWebSocket(swaps), cut(Buffer.concat(frames), sizes));
    expect(readWebSocket(output)).toEqual(expected);
  });
  await fc.assert(property, SEEDED);
});

test.for([125, 126, 0xffff, 0x1_0000])("a WebSocket frame of %d bytes keeps its form", async (size) => {
  const frame = webSocketFrame(FINAL | BINARY, Buffer.alloc(size));
  expect((await through(scrubWebSocket([]), [frame])).equals(frame)).toBe(true);
});

test.for<[string, (swaps: Swap[]) => Transform, number[]]>([
  ["a compressed gRPC message", grpcStage, [1, 0, 0, 0, 1, 97]],
  ["a gRPC frame with unknown flags", grpcStage, [100, 0, 0, 0, 1, 97]],
  ["half a gRPC header", grpcStage, [0, 0]],
  ["a compressed WebSocket frame", scrubWebSocket, [0xc2, 1, 97]],
  ["a masked WebSocket frame", scrubWebSocket, [0x82, 0x81, 1, 2, 3, 4, 97]],
])("%s fails the stream", async ([, stage, bytes]) => {
  await expect(through(stage([]), [Buffer.from(bytes)])).rejects.toThrow(/compressed|cut short/);
});
