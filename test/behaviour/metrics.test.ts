import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { MiB } from "../support/host.ts";
import { background, python, sh } from "../support/shell.ts";

const latest = async (sandbox) => (await sandbox.getMetrics()).at(-1) ?? {};

test("metrics show the sandbox's own limits, not the host's", async ({ create }) => {
  const sandbox = await create({ cpuCount: 1, memoryMB: 256, diskSizeMB: 512 });

  await expect.poll(() => latest(sandbox)).toMatchObject({ cpuCount: 1, memTotal: 256 * MiB });

  const { diskTotal, timestamp } = await latest(sandbox);
  expect(diskTotal).toBeGreaterThan(400 * MiB);
  expect(diskTotal).toBeLessThanOrEqual(512 * MiB);
  expect(Math.abs(timestamp - Date.now())).toBeLessThan(60_000);
});

test("metrics follow the memory, disk and CPU in use", async ({ sandbox }) => {
  await expect.poll(async () => (await latest(sandbox)).memUsed).toBeLessThan(50 * MiB);
  expect((await latest(sandbox)).diskUsed).toBeLessThan(50 * MiB);

  await sh(sandbox, "head -c 64M /dev/urandom > big && sync big");
  await background(sandbox, python(`data = b"x" * (100 << 20)\nwhile True: pass`));

  await expect.poll(async () => (await latest(sandbox)).memUsed).toBeGreaterThan(100 * MiB);
  await expect.poll(async () => (await latest(sandbox)).diskUsed).toBeGreaterThanOrEqual(64 * MiB);
  await expect.poll(async () => (await latest(sandbox)).cpuUsedPct, { interval: 500 }).toBeGreaterThan(2);
  expect((await latest(sandbox)).cpuUsedPct).toBeLessThanOrEqual(100);
});

test("a time range leaves out the samples beyond it", async ({ sandbox }) => {
  const hoursFromNow = (hours) => new Date(Date.now() + hours * 3_600_000);
  const between = (start, end) => sandbox.getMetrics({ start: hoursFromNow(start), end: hoursFromNow(end) });

  await expect.poll(() => between(-1, 1)).not.toEqual([]);
  expect(await between(-2, -1)).toEqual([]);
  expect(await between(1, 2)).toEqual([]);
});

test("envd's /metrics gives the present figures", async ({ envd }) => {
  expect(await envd.http("GET", "/metrics")).toMatchObject({
    status: 200,
    body: {
      ts: expect.closeTo(Date.now() / 1000, -3),
      cpu_count: 2,
      cpu_used_pct: expect.any(Number),
      mem_total: 512 * MiB,
      mem_used: expect.any(Number),
      mem_cache: expect.any(Number),
      disk_total: expect.any(Number),
      disk_used: expect.any(Number),
    },
  });
});
