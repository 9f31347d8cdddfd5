import { renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { Sandbox } from "e2b";
import { expect } from "vitest";
import { seq } from "../support/data.ts";
import { scaled, until } from "../support/deadlines.ts";
import { createOn, endReasonOf, test } from "../support/fixtures.ts";
import { hostPid, isAlive, NO_TRACES, processesIn, tracesOf } from "../support/host.ts";
import { send } from "../support/http.ts";
import { attempt, background, countProcesses, resultOf, sh, waitFor } from "../support/shell.ts";

const WAYS_DOWN = [
  { how: "kill -9", down: (server) => server.crash() },
  { how: "a clean stop", down: (server) => server.stop() },
];

async function crashAndRestart(server) {
  await server.crash();
  await server.restart();
}

test.for(WAYS_DOWN)("after $how, a sandbox is just as it was", async ({ down }, { server, create }) => {
  const sandbox = await create({ envs: { A: "1" }, metadata: { job: "review" }, cpuCount: 1 });
  await sandbox.files.write("note", "hello");
  await sandbox.setTimeout(3_000_000);
  await server.api("PATCH", `/sandboxes/${sandbox.sandboxId}/resources`, { json: { memoryMB: 128 } });
  const cat = await background(sandbox, "cat", { stdin: true });
  const link = await sandbox.downloadUrl("note");
  const before = { url: server.url, info: await sandbox.getInfo(), commands: await sandbox.commands.list() };

  await down(server);
  await server.restart();

  expect({ url: server.url, info: await sandbox.getInfo(), commands: await sandbox.commands.list() }).toEqual(
    before,
  );
  expect(await sh(sandbox, "echo $A $(cat note) $(nproc)")).toBe("1 hello 1");
  expect(await send("GET", link)).toMatchObject({ body: "hello" });
  expect((await attempt(sandbox, `python3 -c 'b"x" * (200 << 20)'`)).error).toMatch(/out of memory/i);
  const reader = await sandbox.commands.connect(cat.pid);
  await reader.sendStdin("still here");
  await reader.closeStdin();
  expect((await reader.wait()).stdout).toBe("still here");

  await sandbox.kill();
  await expect.poll(() => tracesOf(server.home.root, sandbox.sandboxId)).toEqual(NO_TRACES);
});

test("a command runs on while the server is down, and its output is kept", async ({ server, create }) => {
  const sandbox = await create();
  const script = `trap 'seq 51 100; exit 7' USR1; seq 1 50; ${waitFor("never")}`;
  const first = await background(sandbox, script);
  await expect.poll(() => first.stdout).toBe(seq(1, 50));
  const pid = hostPid(sandbox.sandboxId, first.pid);

  await server.crash();
  process.kill(pid, "SIGUSR1");
  await until("the command to exit", () => !isAlive(pid));
  await server.restart();

  const { stdout, exitCode } = await resultOf((await sandbox.commands.connect(first.pid)).wait());
  // The server may have died before it could note that the first half was delivered.
  expect(stdout).toBeOneOf([seq(51, 100), seq(1, 100)]);
  expect(exitCode).toBe(7);
});

test("deadlines still fire, whether they fall during the outage or after it", async ({ server, create }) => {
  const [during, after, lasting] = await Promise.all([create(), create(), create()]);
  await background(lasting, "sleep 600 & wait", { timeoutMs: scaled(8000) });
  await expect.poll(() => countProcesses(lasting, "sleep 600")).toBe(1);
  await after.setTimeout(scaled(8000));
  await during.setTimeout(2000);
  const deadline = Date.now() + 2000;

  await server.crash();
  await until("the first deadline", () => Date.now() > deadline);
  await server.restart();

  for (const { sandboxId } of [during, after]) {
    await expect.poll(() => endReasonOf(server, sandboxId)).toBe("timeout");
    await expect.poll(() => tracesOf(server.home.root, sandboxId)).toEqual(NO_TRACES);
  }
  await expect.poll(() => countProcesses(lasting, "sleep 600")).toBe(0);
});

test("a sandbox whose processes vanished meanwhile is lost, and cleaned up", async ({ server, create }) => {
  const [{ sandboxId }, survivor] = await Promise.all([create(), create()]);

  await server.crash();
  process.kill(hostPid(sandboxId, 1), "SIGKILL");
  await until("the sandbox's processes to end", () => processesIn(sandboxId).length === 0);
  await server.restart();

  await expect.poll(() => endReasonOf(server, sandboxId)).toBe("lost");
  await expect.poll(() => tracesOf(server.home.root, sandboxId)).toEqual(NO_TRACES);
  expect(await Sandbox.list(server.sdk).nextItems()).toMatchObject([{ sandboxId: survivor.sandboxId }]);
});

test("the old pool is collected after a crash", async ({ startServer }) => {
  const server = await startServer({ pool: 3 });
  await server.poolFilled();
  const oldPool = server.sandboxFolders();
  expect(oldPool).toHaveLength(3);

  await crashAndRestart(server);

  for (const id of oldPool) await expect.poll(() => tracesOf(server.home.root, id)).toEqual(NO_TRACES);
  await expect.poll(async () => (await server.status()).pool.ready).toBe(3);
});

test("keys, idempotency keys and end reasons are on disk once acknowledged", async ({ server, create }) => {
  const firstKey = server.connection.apiKey;
  const apiKey = await server.addTeam("second");
  const kept = await create({ apiKey, idempotencyKey: "once" });
  const killed = await create();
  await killed.kill();

  await crashAndRestart(server);

  expect(server.connection.apiKey).toBe(firstKey);
  expect((await create({ apiKey, idempotencyKey: "once" })).sandboxId).toBe(kept.sandboxId);
  expect(await endReasonOf(server, killed.sandboxId)).toBe("killed");
  await expect.poll(() => tracesOf(server.home.root, killed.sandboxId)).toEqual(NO_TRACES);
});

test("a new sandbox does not get the ids of one that was recovered", async ({ startServer }) => {
  const server = await startServer({ pool: 0 });
  const old = await createOn(server);

  await crashAndRestart(server);

  expect(await sh(await createOn(server), "cat /proc/self/uid_map")).not.toBe(
    await sh(old, "cat /proc/self/uid_map"),
  );
});

test("a crash amid creates keeps every one that was acknowledged, and collects the rest", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  const creates = Array.from({ length: 16 }, () => createOn(server));
  await Promise.any(creates);

  await server.crash();
  const outcomes = await Promise.allSettled(creates);
  const begun = server.sandboxFolders();
  await server.restart();

  for (const { value } of outcomes) if (value) expect(await sh(value, "echo alive")).toBe("alive");
  const listed = (await Sandbox.list(server.sdk).nextItems()).map(({ sandboxId }) => sandboxId);
  for (const id of begun.filter((candidate) => !listed.includes(candidate))) {
    await expect.poll(() => tracesOf(server.home.root, id)).toEqual(NO_TRACES);
  }
});

test("a sandbox that cannot be dialled for a passing reason is not given up for dead", async ({
  server,
  create,
}) => {
  const sandbox = await create();
  await server.stop();
  const socket = join(server.home.lanes, "container", sandbox.sandboxId, "agent.sock");
  renameSync(socket, `${socket}.aside`);
  symlinkSync("agent.sock", socket);

  await expect(server.restart()).rejects.toThrow("ELOOP");
  renameSync(`${socket}.aside`, socket);
  await server.restart();

  expect(await sh(sandbox, "echo alive")).toBe("alive");
});
