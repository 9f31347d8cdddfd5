import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { lane, needs } from "../support/fixtures.ts";
import { MiB } from "../support/host.ts";
import { attempt, background, python, sh } from "../support/shell.ts";

const allocate = (megabytes) => python(`data = b"x" * (${megabytes} << 20)`);
const diskMiB = async (sandbox) => Number(await sh(sandbox, "df -m --output=size / | tail -1"));
const resize = (server, sandbox, json) =>
  server.api("PATCH", `/sandboxes/${sandbox.sandboxId}/resources`, { json });

test("the defaults are 2 vCPUs, 512 MiB of memory and 10 GiB of disk", async ({ server, sandbox }) => {
  const { body } = await server.api("GET", `/sandboxes/${sandbox.sandboxId}`);

  expect(body).toMatchObject({ cpuCount: 2, memoryMB: 512, diskSizeMB: 10_240 });
  expect(await sh(sandbox, "nproc")).toBe("2");
  expect((await diskMiB(sandbox)) / 10_240).toBeCloseTo(0.96, 1);
});

test("a stock SDK chooses them through metadata", async ({ server, create }) => {
  const sandbox = await create({ cpuCount: 1, memoryMB: 1024, diskSizeMB: 256 });
  const { body } = await server.api("GET", `/sandboxes/${sandbox.sandboxId}`);

  expect(body).toMatchObject({ cpuCount: 1, memoryMB: 1024, diskSizeMB: 256 });
  expect(await sh(sandbox, "nproc")).toBe("1");
  expect(await diskMiB(sandbox)).toBeGreaterThan(200);
  expect(await diskMiB(sandbox)).toBeLessThanOrEqual(256);
  expect(await attempt(sandbox, allocate(640))).toMatchObject({ exitCode: 0 });
});

test("the REST API takes them as fields, down to the smallest sizes", async ({ server }) => {
  const smallest = { cpuCount: 1, memoryMB: 128, diskSizeMB: 64 };
  const { body } = await server.api("POST", "/v2/sandboxes", {
    json: { templateID: "base", lane, ...smallest },
  });

  expect((await server.api("GET", `/sandboxes/${body.sandboxID}`)).body).toMatchObject(smallest);
});

test("a resize is done, or refused with a lane that can, as the descriptor says", async ({
  server,
  sandbox,
  traits,
}) => {
  const refusal = { status: 400, body: { message: expect.stringContaining("container") } };

  expect(await resize(server, sandbox, { memoryMB: 256 })).toMatchObject(
    traits.canResize ? { status: 200 } : refusal,
  );
  expect(await sandbox.getInfo()).toMatchObject({ memoryMB: traits.canResize ? 256 : 512 });
});

test("CPUs are resized while the sandbox runs", async ({ server, create, traits, skip }) => {
  needs(traits.canResize, "resizing", skip);
  const sandbox = await create({ cpuCount: 1 });

  expect(await resize(server, sandbox, { cpuCount: 2 })).toMatchObject({
    status: 200,
    body: { sandboxID: sandbox.sandboxId, cpuCount: 2, memoryMB: 512 },
  });
  expect(await sh(sandbox, "nproc")).toBe("2");

  await resize(server, sandbox, { cpuCount: 1 });
  expect(await sh(sandbox, "nproc")).toBe("1");
  expect(await sandbox.getInfo()).toMatchObject({ cpuCount: 1 });
});

test("memory is resized while the sandbox runs", async ({ server, create, traits, skip }) => {
  needs(traits.canResize, "resizing", skip);
  const sandbox = await create({ memoryMB: 128 });
  const sleeper = await background(sandbox, "sleep 600");

  expect((await resize(server, sandbox, { memoryMB: 768 })).body).toMatchObject({ memoryMB: 768 });
  expect(await attempt(sandbox, allocate(600))).toMatchObject({ exitCode: 0 });

  expect((await resize(server, sandbox, { memoryMB: 256 })).body).toMatchObject({ memoryMB: 256 });
  expect((await attempt(sandbox, allocate(600))).error).toMatch(/out of memory/i);
  expect((await sandbox.getMetrics()).at(-1)).toMatchObject({ memTotal: 256 * MiB });
  expect(await sandbox.commands.list()).toMatchObject([{ pid: sleeper.pid }]);
});

test("shrinking below what is in use is refused, and changes nothing", async ({
  server,
  sandbox,
  traits,
  skip,
}) => {
  needs(traits.canResize, "resizing", skip);
  const program = `data = b"x" * (300 << 20); print("holding", flush=True); input(); print(len(data) >> 20)`;
  const holder = await background(sandbox, `python3 -c '${program}'`, { stdin: true });
  await expect.poll(() => holder.stdout).toBe("holding\n");

  const { status, body } = await resize(server, sandbox, { cpuCount: 1, memoryMB: 128 });

  expect(status).toBe(400);
  expect(body.message).toMatch(/memory|MiB/i);
  expect(await sandbox.getInfo()).toMatchObject({ cpuCount: 2, memoryMB: 512 });
  expect(await sh(sandbox, "nproc")).toBe("2");
  await holder.sendStdin("\n");
  expect((await holder.wait()).stdout).toBe("holding\n300\n");
});

test("cached files do not count as memory in use", async ({ server, sandbox, traits, skip }) => {
  needs(traits.canResize, "resizing", skip);
  await sh(sandbox, "head -c 200M /dev/zero > big && sync big && cat big > /dev/null");

  expect(await resize(server, sandbox, { memoryMB: 128 })).toMatchObject({ status: 200 });
});

test.for([
  { cpuCount: 0 },
  { cpuCount: 1.5 },
  { cpuCount: 100_000 },
  { memoryMB: 127 },
  { memoryMB: 2 ** 30 },
])("resizing to %j is refused", async (change, { server, sandbox }) => {
  expect(await resize(server, sandbox, change)).toMatchObject({ status: 400 });
  expect(await sandbox.getInfo()).toMatchObject({ cpuCount: 2, memoryMB: 512 });
});
