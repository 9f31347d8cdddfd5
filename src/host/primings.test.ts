import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pino } from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import { GloveboxError } from "../errors.ts";
import type { Placement } from "./host.ts";
import { type Prime, Primings } from "./primings.ts";

async function setUp() {
  const root = mkdtempSync(join(tmpdir(), "glovebox-primings-"));
  const [folder, layer] = [join(root, "primed"), join(root, "layer")];
  for (const path of [join(folder, "left-over"), layer]) mkdirSync(path, { recursive: true });
  const primings = new Primings(folder, pino({ enabled: false }));
  await primings.open();
  onTestFinished(async () => {
    await primings.close();
    rmSync(root, { recursive: true });
  });
  const prime = vi.fn<Prime>(async (memory) => {
    mkdirSync(memory);
    writeFileSync(join(memory, "ram"), "ram");
    return true;
  });
  const placement = (memoryMiB = 512): Placement => ({
    lane: "any",
    image: { id: "image", layerFolders: [layer], user: "user", env: {} },
    resources: { cpuCount: 1, memoryMiB, diskMiB: 1024 },
  });
  const start = (memoryMiB?: number, signal?: AbortSignal) =>
    primings.use(placement(memoryMiB), prime, async (memory) => memory, signal);
  return { primings, prime, placement, start, layer, kept: () => readdirSync(folder) };
}

test("starts share one priming, which outlasts one that gives up but not all", async () => {
  const { prime, start, kept } = await setUp();
  const leaving = new AbortController();

  const starts = Promise.allSettled([start(512, leaving.signal), start(), start()]);
  leaving.abort();

  const [left, first, second] = await starts;
  expect([left.status, first.status, second]).toEqual(["rejected", "fulfilled", first]);
  expect(prime).toHaveBeenCalledOnce();

  const alone = new AbortController();
  const abandoned = start(256, alone.signal);
  alone.abort(new Error("gone"));
  await expect(abandoned).rejects.toThrow("gone");
  await expect.poll(() => prime.mock.calls[1]?.[1].aborted).toBe(true);
  await expect.poll(kept).toHaveLength(1);
});

test("a failure is not kept, a full disk means a cold boot, and a mismatch primes again", async () => {
  const { primings, prime, placement, start } = await setUp();
  prime.mockRejectedValueOnce(new Error("no boot"));
  prime.mockRejectedValueOnce(new GloveboxError("disk_full", "full"));

  await expect(start()).rejects.toThrow("no boot");
  expect(await start()).toBeUndefined();
  const stale = await start();
  const fresh = await primings.use(placement(), prime, async (memory) => {
    if (memory === stale) throw new GloveboxError("memory_mismatch", "old");
    return memory;
  });

  expect(existsSync(fresh!)).toBe(true);
  await expect.poll(() => existsSync(stale!)).toBe(false);
});

test("memory goes with its layers or when it is the least recently used, but not while it is read", async () => {
  const { primings, prime, placement, start, layer, kept } = await setUp();

  const read = await primings.use(placement(), prime, async (memory) => {
    for (let memoryMiB = 1; memoryMiB <= 33; memoryMiB++) await start(memoryMiB);
    expect(existsSync(memory!)).toBe(true);
    return memory!;
  });

  await expect.poll(kept).toHaveLength(32);
  expect(existsSync(read)).toBe(false);
  rmSync(layer, { recursive: true });
  await expect.poll(kept).toEqual([]);
});
