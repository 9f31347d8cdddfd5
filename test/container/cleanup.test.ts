import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { endReasonOf } from "../support/fixtures.ts";
import { hostPid, isAlive, NO_TRACES, processesIn, tracesOf } from "../support/host.ts";
import { background, countProcesses, sh } from "../support/shell.ts";

/** Gives a sandbox something of everything to leave behind, and returns its processes. */
async function makeBusy(sandbox) {
  await sandbox.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData() {} });
  await sandbox.files.watchDir("/tmp", () => {}, { timeoutMs: 0 });
  await sh(sandbox, "head -c 8M /dev/zero | tee big > /dev/shm/big; (setsid sleep 600 &)", { user: "root" });
  await background(sandbox, "trap '' TERM; sleep 600 & kill -STOP $$");
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(2);
  return processesIn(sandbox.sandboxId);
}

test("killing a sandbox leaves no process, mount, cgroup, device or file", async ({ server, sandbox }) => {
  const traces = () => tracesOf(server.home.root, sandbox.sandboxId);
  const pids = await makeBusy(sandbox);
  expect(pids.length).toBeGreaterThanOrEqual(5);
  for (const kind of ["folders", "cgroups", "loopDevices"]) expect(traces()[kind], kind).not.toEqual([]);

  await sandbox.kill();

  await expect.poll(() => pids.filter(isAlive)).toEqual([]);
  await expect.poll(traces).toEqual(NO_TRACES);
});

test("a sandbox whose agent dies is recorded as crashed, and cleaned up", async ({
  server,
  create,
  sandbox,
}) => {
  const neighbour = await create();
  const pids = await makeBusy(sandbox);

  process.kill(hostPid(sandbox.sandboxId, 1), "SIGKILL");

  await expect.poll(() => endReasonOf(server, sandbox.sandboxId)).toBe("crashed");
  await expect.poll(() => pids.filter(isAlive)).toEqual([]);
  await expect.poll(() => tracesOf(server.home.root, sandbox.sandboxId)).toEqual(NO_TRACES);
  expect(await sh(neighbour, "echo alive")).toBe("alive");
});

test.for([
  { how: "a kill", end: (sandbox) => sandbox.kill(), reason: "killed" },
  { how: "its timeout", end: (sandbox) => sandbox.setTimeout(1000), reason: "timeout" },
])("$how ends a sandbox whose agent is frozen", async ({ end, reason }, { server, sandbox }) => {
  const pids = await makeBusy(sandbox);
  process.kill(hostPid(sandbox.sandboxId, 1), "SIGSTOP");

  await end(sandbox);

  await expect.poll(() => endReasonOf(server, sandbox.sandboxId)).toBe(reason);
  await expect.poll(() => pids.filter(isAlive)).toEqual([]);
  await expect.poll(() => tracesOf(server.home.root, sandbox.sandboxId)).toEqual(NO_TRACES);
});
