import { expect } from "vitest";
import { until } from "../support/deadlines.ts";
import { createOn, test } from "../support/fixtures.ts";
import { hostPid, NO_TRACES, processesIn, tracesOf } from "../support/host.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { attempt, sh } from "../support/shell.ts";

async function startFilled(startServer, pool) {
  const server = await startServer({ pool });
  await server.poolFilled();
  return server;
}

/** The id of the one sandbox in the shared server's pool. */
async function waitingIn(server) {
  await server.poolFilled();
  await until("earlier tests' sandboxes to go", () => server.sandboxFolders().length === 1);
  return server.sandboxFolders()[0];
}

test("a create claims a waiting sandbox, with its own limits and variables", async ({ startServer }) => {
  const server = await startFilled(startServer, 2);
  const waiting = server.sandboxFolders();

  const sandbox = await createOn(server, { cpuCount: 1, memoryMB: 128, envs: { A: "1" } });

  expect(waiting).toContain(sandbox.sandboxId);
  expect(await sh(sandbox, "echo $A $(nproc)")).toBe("1 1");
  expect((await attempt(sandbox, `python3 -c 'b"x" * (200 << 20)'`)).error).toMatch(/out of memory/i);
  await expect
    .poll(() => server.status())
    .toMatchObject({ sandboxes: 1, pool: { size: 2, ready: 2, hits: 1, misses: 0 } });
});

test("a waiting sandbox belongs to nobody", async ({ server }) => {
  const id = await waitingIn(server);

  expect(await server.api("GET", `/sandboxes/${id}`)).toMatchObject({ status: 404 });
  expect(await server.api("DELETE", `/sandboxes/${id}`)).toMatchObject({ status: 404 });
  expect(
    await server.api("GET", "/envs", { headers: { "E2b-Sandbox-Id": id, "E2b-Sandbox-Port": "49983" } }),
  ).toMatchObject({ status: expect.toBeOneOf([401, 502]) });
});

test("a sandbox never goes back to the pool", async ({ server }) => {
  await server.poolFilled();
  const seen = new Set();

  for (let round = 0; round < 5; round++) {
    const sandbox = await createOn(server);
    seen.add(sandbox.sandboxId);
    expect(await sh(sandbox, "ls; touch used")).toBe("");
    await sandbox.kill();
  }

  expect(seen.size).toBe(5);
});

test("another disk size, or no pool, starts a sandbox afresh", async ({ startServer }) => {
  const [pooled, unpooled] = await Promise.all([startFilled(startServer, 1), startFilled(startServer, 0)]);
  expect(unpooled.sandboxFolders()).toEqual([]);

  expect(await sh(await createOn(pooled, { diskSizeMB: 100 }), "echo fresh")).toBe("fresh");
  expect(await sh(await createOn(unpooled), "echo fresh")).toBe("fresh");

  expect((await pooled.status()).pool).toMatchObject({ ready: 1, hits: 0 });
  expect((await unpooled.status()).pool).toMatchObject({ size: 0, ready: 0, hits: 0 });
});

test("a waiting sandbox that died is replaced, not handed out", async ({ server, create }) => {
  const dead = await waitingIn(server);
  process.kill(hostPid(dead, 1), "SIGKILL");
  await until("its processes to end", () => processesIn(dead).length === 0);

  expect(await sh(await create(), "echo alive")).toBe("alive");

  await expect.poll(() => tracesOf(server.home.root, dead)).toEqual(NO_TRACES);
});

const BURST = IS_LONG_RUN ? 100 : 30;

test(`${BURST} creates at once overflow the pool, and none fails`, async ({ startServer }) => {
  const server = await startFilled(startServer, 4);
  const firstOutput = async () => {
    const sandbox = await createOn(server, { memoryMB: 128 });
    return { id: sandbox.sandboxId, output: await sh(sandbox, "echo $E2B_SANDBOX_ID") };
  };

  const results = await Promise.all(Array.from({ length: BURST }, firstOutput));

  expect(results.filter(({ id, output }) => id !== output)).toEqual([]);
  expect(new Set(results.map(({ id }) => id)).size).toBe(BURST);
  const { sandboxes, pool } = await server.status();
  expect({ sandboxes, claims: pool.hits + pool.misses }).toEqual({ sandboxes: BURST, claims: BURST });
});
