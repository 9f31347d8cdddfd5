/** The chunker and the choice of layers to merge, on their own. */
import { createCipheriv, hash } from "node:crypto";
import { Readable } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { chunksOf, gearTable, MAX_CHUNK_BYTES } from "../../src/layers/chunker.ts";
import { countToMerge } from "../../src/layers/stack.ts";
import { MiB } from "../support/host.ts";
import { SEED } from "../support/seeds.ts";

const GEAR = gearTable(Buffer.from("a team's key"));

function noise(seed: number, size: number): Buffer {
  const key = hash("sha256", String(seed), "buffer");
  return createCipheriv("aes-256-ctr", key, Buffer.alloc(16)).update(Buffer.alloc(size));
}

function cut(pieces: Buffer[], gear = GEAR): Promise<Buffer[]> {
  return Readable.from(chunksOf(Readable.from(pieces), gear)).toArray();
}

const sizesOf = (chunks: Buffer[]) => chunks.map(({ length }) => length);

test("chunks are bounded, add up to the stream, and do not depend on how it arrives", async () => {
  const offsets = fc.array(fc.nat(8 * MiB), { maxLength: 30 });
  await fc.assert(
    fc.asyncProperty(fc.nat(), fc.nat(3 * MiB), fc.nat(5 * MiB), offsets, async (seed, size, zeros, ends) => {
      const bytes = Buffer.concat([noise(seed, size), Buffer.alloc(zeros)]);
      const sorted = [...ends.toSorted((a, b) => a - b), bytes.length];

      const chunks = await cut(sorted.map((end, index) => bytes.subarray(sorted[index - 1] ?? 0, end)));

      expect(Buffer.concat(chunks).equals(bytes)).toBe(true);
      expect(sizesOf(chunks)).toEqual(sizesOf(await cut([bytes])));
      expect(sizesOf(chunks).filter((each) => each === 0 || each > MAX_CHUNK_BYTES)).toEqual([]);
      expect(sizesOf(chunks.slice(0, -1)).filter((each) => each < MiB / 2)).toEqual([]);
    }),
    { seed: SEED, numRuns: 6 },
  );
});

test("an insertion leaves most chunks as they were, and another key cuts elsewhere", async () => {
  const bytes = noise(1, 8 * MiB);
  const before = await cut([bytes]);

  const after = await cut([bytes.subarray(0, 1000), Buffer.from("inserted"), bytes.subarray(1000)]);

  expect(before.length).toBeGreaterThan(5);
  expect(after.filter((chunk) => !before.some((old) => old.equals(chunk)))).toHaveLength(1);
  expect(sizesOf(await cut([bytes], gearTable(Buffer.from("another"))))).not.toEqual(sizesOf(before));
});

/** Stacks the layers one by one, and gives the bytes that merges copied. */
function stackUp(sizes: number[]): number {
  let copied = 0;
  const stack: { bytes: number; entries: number }[] = [];
  for (const bytes of sizes) {
    stack.push({ bytes, entries: 0 });
    const count = countToMerge(stack);
    if (stack.length <= 6 ? count !== 0 : count < 2 || count > stack.length)
      throw new Error(`${count} of ${stack.length} layers are to be merged`);
    if (count === 0) continue;
    const merged = stack.splice(-count).reduce((sum, layer) => sum + layer.bytes, 0);
    stack.push({ bytes: merged, entries: 0 });
    copied += merged;
  }
  return copied;
}

test("a stack of any depth is merged down to six layers, and one of six is left alone", () => {
  const size = fc.record({ bytes: fc.nat(2 ** 30), entries: fc.nat(10_000) });
  fc.assert(
    fc.property(fc.array(size, { maxLength: 30, size: "max" }), (sizes) => {
      const count = countToMerge(sizes);
      if (sizes.length <= 6) return count === 0;
      return count <= sizes.length && sizes.length - count + 1 <= 6;
    }),
    { seed: SEED, numRuns: 500 },
  );
});

test("a long chain copies each byte only a few times, and small changes never copy a large layer", () => {
  const small = Array.from({ length: 1000 }, () => 1000);

  expect(stackUp(small)).toBeLessThan(10 * 1000 * 1000);
  expect(stackUp([2 ** 30, ...small])).toBeLessThan(2 ** 30);
});
