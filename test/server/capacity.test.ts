import { mkdirSync, rmdirSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ServiceBusyError } from "e2b";
import { expect, onTestFinished } from "vitest";
import { Capacity } from "../../src/host/capacity.ts";
import { cgroupOf, cgroupVersion } from "../../src/lanes/cgroups/hierarchies.ts";
import { createOn, skipWithout, test } from "../support/fixtures.ts";
import { processesIn } from "../support/host.ts";
import { TestServer } from "../support/server.ts";
import { sh } from "../support/shell.ts";

let hostMemoryMB: number | undefined;

/** Starts a server whose sandboxes' memory limits may add up to 1,100 MiB, whatever the host's size. */
async function startSmall(startServer, pool = 0) {
  if (hostMemoryMB === undefined) {
    const probe = await startServer({ pool: 0, overcommit: 1 });
    hostMemoryMB = (await probe.api("GET", "/capabilities")).body.capacity.memoryMB;
  }
  return startServer({ pool, overcommit: 1100 / hostMemoryMB });
}

test("a create past capacity is told to retry, and succeeds once there is room", async ({ startServer }) => {
  const server = await startSmall(startServer);
  const [first, second] = await Promise.all([createOn(server), createOn(server)]);

  const { status, headers, body } = await server.api("POST", "/v2/sandboxes", {
    json: { templateID: "base" },
  });

  expect({ status, code: body.code }).toEqual({ status: 503, code: 503 });
  expect(headers.get("Retry-After")).toMatch(/^\d+$/);
  // ComputeSDK replaces any create error that has one of these words with its own text.
  expect(body.message).not.toMatch(/limit|quota|API key/);
  await expect(createOn(server)).rejects.toThrow(ServiceBusyError);
  expect(await sh(second, "echo alive")).toBe("alive");

  await first.kill();
  expect(await sh(await createOn(server, { retries: 3 }), "echo admitted")).toBe("admitted");
});

test("racing creates cannot overshoot, and the pool takes no caller's room", async ({ startServer }) => {
  const server = await startSmall(startServer, 4);
  await server.poolFilled();

  const outcomes = await Promise.allSettled(
    Array.from({ length: 12 }, () => createOn(server, { memoryMB: 256 })),
  );

  expect(outcomes.filter(({ value }) => value)).toHaveLength(4);
  expect(outcomes.filter(({ reason }) => reason instanceof ServiceBusyError)).toHaveLength(8);
});

test("a resize takes and gives back room", async ({ startServer }) => {
  const server = await startSmall(startServer);
  const [first, second] = await Promise.all([createOn(server), createOn(server)]);
  const resize = async ({ sandboxId }, memoryMB) =>
    (await server.api("PATCH", `/sandboxes/${sandboxId}/resources`, { json: { memoryMB } })).status;

  expect(await resize(first, 900)).toBe(503);
  expect(await resize(second, 128)).toBe(200);
  expect(await resize(first, 900)).toBe(200);
  await expect(createOn(server, { memoryMB: 128 })).rejects.toThrow(ServiceBusyError);
});

test("under a memory limit of its own, the server counts as free only what is left of that", async ({
  skip,
}) => {
  if (cgroupVersion() === 2)
    skipWithout("cgroup v1", "under cgroup v2 the test's own cgroup can have no child with a limit", skip);
  const folder = join(cgroupOf(process.pid).memory, `glovebox-test-${process.pid}`);
  mkdirSync(folder);
  writeFileSync(join(folder, "memory.limit_in_bytes"), String(2 ** 30));
  const server = await TestServer.start({
    pool: 0,
    wrapper: ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', folder],
  });
  onTestFinished(async () => {
    await server.dispose();
    await expect.poll(() => processesIn(folder)).toEqual([]);
    rmdirSync(folder);
  });
  const freeMB = async () => (await server.control("GET", "/hosts")).body[0].machine.freeMemoryMB;
  const [sandbox, before] = [await createOn(server), await freeMB()];

  await sh(
    sandbox,
    "setsid python3 -c 'import time; held = b\"x\" * (300 << 20); time.sleep(600)' > /dev/null 2>&1 &",
  );

  expect(before).toBeLessThan(1024);
  await expect.poll(freeMB).toBeLessThan(before - 200);
});

test("recovered sandboxes still count", async ({ startServer }) => {
  const server = await startSmall(startServer);
  await Promise.all([createOn(server), createOn(server)]);

  await server.crash();
  await server.restart();

  await expect(createOn(server)).rejects.toThrow(ServiceBusyError);
});

test("a sandbox that has kept its room restarts on a host that runs its most", () => {
  const capacity = new Capacity(tmpdir(), 1024, 1);
  capacity.commit(1024, capacity.report().maxSandboxes);

  expect(() => capacity.checkRestart(0)).not.toThrow();
  expect(() => capacity.checkRestart(1)).toThrow("which is the most");
});
