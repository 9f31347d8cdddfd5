/** Start commands, and the pools that wait for them. */
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox, Template, waitForFile, waitForPort } from "e2b";
import { expect } from "vitest";
import { test as base } from "../support/fixtures.ts";
import { FILES_ONLY, WEB_SERVER } from "../support/lifecycle.ts";
import { failureOf, sh } from "../support/shell.ts";
import { builderOn, fromBase, poolOf } from "./fixtures.ts";

const test = base.extend("team", ({ server }) => builderOn(server));

const FETCH = "curl -sS http://127.0.0.1:3000";

test("a start command is running and ready after every kind of boot, with only the template's variables", async ({
  team,
}) => {
  const command = `echo "$(id -un) $PWD $BUILT [$GIVEN]" >> /tmp/starts; sleep 0.3; ${WEB_SERVER}`;
  await team.build(
    fromBase().setEnvs({ BUILT: "built" }).setWorkdir("/code").setStartCmd(command, waitForPort(3000)),
    "web",
  );
  await team.build(Template().fromTemplate("web").setUser("root").setWorkdir("/"), "derived");

  const sandbox = await team.start("web", { envs: { GIVEN: "given" } });

  expect(await sh(sandbox, `${FETCH}; echo; cat /tmp/starts`)).toBe("hello\nuser /code built []");
  const { snapshotId } = await sandbox.createSnapshot();
  await sandbox.pause(FILES_ONLY);
  for (const booted of [await sandbox.connect(), await team.start(snapshotId)])
    expect(await sh(booted, `${FETCH}; wc -l < /tmp/starts`)).toBe("hello2");
  expect(await sh(await team.start("derived"), `${FETCH}; cat /tmp/starts`)).toBe("hellouser /code built []");
});

test("a start command that fails, fails the build", async ({ team }) => {
  const template = fromBase().setStartCmd("echo no config >&2; exit 4", waitForFile("/never"));

  expect((await failureOf(team.build(template, "broken"))).message).toMatch(
    /^The first start .* status 4\.\nno config$/,
  );
});

test("a pool grows with misses, is drained by a rebuild, and shrinks when it is idle", async ({
  server,
  team,
}) => {
  const version = (number: string) =>
    team.build(
      fromBase().setEnvs({ VERSION: number }).setStartCmd("touch /tmp/up", waitForFile("/tmp/up")),
      "pooled",
    );
  const pool = () => poolOf(server, "pooled");
  const set = (json: object) => server.api("PUT", "/pools/pooled", { json });
  await version("1");
  await expect
    .poll(pool, { message: "a build with a start command gets one unasked" })
    .toMatchObject({ set: false, ready: 1 });
  await team.start("pooled");
  expect(await pool()).toMatchObject({ hits: 1, misses: 0, hitRate: 1 });

  await set({ min: 1, max: 3 });
  await Promise.all(Array.from({ length: 5 }, () => team.start("pooled")));
  await expect.poll(pool).toMatchObject({ set: true, size: 3, ready: 3 });
  const { hits, hitRate } = await pool();
  expect(hitRate).toBe(hits / 6);

  const before = server.sandboxFolders();
  await version("2");
  await expect
    .poll(() => before.filter((id) => !server.sandboxFolders().includes(id)).length)
    .toBeGreaterThanOrEqual(3);
  await expect.poll(pool).toMatchObject({ ready: 3 });
  expect(
    await sh(await team.start("pooled", { metadata: { "glovebox.memoryMB": "256" } }), "echo $VERSION"),
  ).toBe("2");
  expect(await pool()).toMatchObject({ hits: hits + 1 });

  await set({ min: 1, max: 3, idleSeconds: 1 });
  await expect.poll(pool).toMatchObject({ size: 1, ready: 1 });
  await server.api("DELETE", "/templates/pooled");
  await expect.poll(pool).toBeUndefined();
});

test("a pool doubles when the 90th percentile of waits passes its limit, although every create is a hit", async ({
  server,
  team,
}) => {
  await team.build(fromBase().setEnvs({ A: "1" }), "watched");
  await server.api("PUT", "/pools/watched", { json: { min: 1, max: 8, p90LimitMs: 0 } });

  for (let count = 0; count < 5; count++) {
    await expect.poll(() => poolOf(server, "watched")).toMatchObject({ size: 1, ready: 1 });
    await team.start("watched");
  }

  expect(await poolOf(server, "watched")).toMatchObject({ size: 2, hits: 5, misses: 0 });
  expect((await server.api("PUT", "/pools/watched", { json: { min: 2, max: 1 } })).body.message).toContain(
    "below the minimum",
  );
  expect((await server.api("PUT", "/pools/base", { json: { min: 2 } })).status).toBe(403);
});

test("a pool with a start command is refilled under steady load", async ({ server, team }) => {
  await team.build(fromBase().setStartCmd("touch /tmp/up", waitForFile("/tmp/up")), "busy");
  await server.api("PUT", "/pools/busy", { json: { min: 1 } });
  const creates: Promise<unknown>[] = [];
  let isLoading = true;
  const load = (async () => {
    while (isLoading) {
      creates.push(Sandbox.create("busy", team.sdk).then((sandbox) => sandbox.kill()));
      await Promise.all([sleep(200), creates.at(-4)]);
    }
  })();

  await expect
    .poll(async () => (await poolOf(server, "busy")).hits)
    .toBeGreaterThan(1)
    .finally(() => (isLoading = false));

  await load.then(() => Promise.all(creates));
});

test("pools stay within their memory, and are set again after a restart", async ({ startServer }) => {
  const server = await startServer({ pool: 0, flags: ["--pool-memory", "100"] });
  const team = builderOn(server);
  const holder =
    "python3 -c \"import time; held = b'x' * (32 << 20); open('/tmp/up', 'w'); time.sleep(600)\"";
  await team.build(fromBase().setStartCmd(holder, waitForFile("/tmp/up")), "heavy");
  expect(await poolOf(server, "heavy"), "--pool 0 gives none unasked").toBeUndefined();
  await server.api("PUT", "/pools/heavy", { json: { min: 5 } });

  await server.stop();
  await server.restart();

  await expect
    .poll(() => poolOf(server, "heavy"))
    .toMatchObject({ size: 5, ready: 2, problem: expect.stringContaining("--pool-memory") });
  expect((await poolOf(server, "heavy")).memoryMB).toBeLessThanOrEqual(100);
  await server.api("DELETE", "/pools/heavy");
  await expect.poll(() => server.sandboxFolders()).toEqual([]);
});
