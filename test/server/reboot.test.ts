import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { scaled } from "../support/deadlines.ts";
import { test } from "../support/fixtures.ts";
import { cgroupsNamed, cpuSecondsOf, NO_TRACES, serverGroupOf, tracesOf } from "../support/host.ts";
import { becomes, conditionOf, FILES_ONLY, PERSISTENT, visit, WEB_SERVER } from "../support/lifecycle.ts";
import { reboot } from "../support/reboot.ts";
import { background, countProcesses, sh } from "../support/shell.ts";

const WRITE = "mkdir -p a/b; head -c 1M /dev/urandom > a/b/data; ln -s a/b/data link";
const DIGEST = "sha256sum link";

/** A sandbox with a file that nothing has synced. */
async function createWithFile(create, options = {}) {
  const sandbox = await create(options);
  return { sandbox, digest: await sh(sandbox, `${WRITE}; ${DIGEST}`) };
}

test.for([
  { how: "a reboot", powerCut: false },
  { how: "a power cut", powerCut: true },
])(
  "after $how, paused and persistent sandboxes have their files",
  async ({ powerCut }, { server, create }) => {
    const [frozen, stored, persistent, pausing, ordinary] = await Promise.all([
      createWithFile(create),
      createWithFile(create),
      createWithFile(create, { metadata: { ...PERSISTENT, "glovebox.service.web": WEB_SERVER } }),
      createWithFile(create, { lifecycle: { onTimeout: "pause" } }),
      createWithFile(create),
    ]);
    await frozen.sandbox.pause();
    await stored.sandbox.pause(FILES_ONLY);
    // Not the whole machine's file systems, as a bare sync would.
    await sh(persistent.sandbox, "sync -f .");

    await reboot(server, { powerCut });

    await becomes(server, ordinary.sandbox, "lost");
    await becomes(server, persistent.sandbox, "running");
    await expect.poll(() => sh(persistent.sandbox, "pgrep -c socat || true")).toBe("1");
    expect((await visit(server, persistent.sandbox)).body).toBe("hello");
    for (const { sandbox } of [frozen, stored, pausing])
      expect(await conditionOf(server, sandbox)).toBe("stored");
    expect(await server.committedMiB()).toBe((await persistent.sandbox.getInfo()).memoryMB);
    for (const { sandbox, digest } of [frozen, stored, persistent, ...(powerCut ? [] : [pausing])])
      expect(await sh(await sandbox.connect(), DIGEST)).toBe(digest);
    // It has no journal, so only a repaired disk is promised.
    expect(await sh(await pausing.sandbox.connect(), "echo usable > new; cat new")).toBe("usable");
    await expect.poll(() => tracesOf(server.home.root, ordinary.sandbox.sandboxId)).toEqual(NO_TRACES);
  },
);

test("a frozen sandbox stays frozen over a restart, past its old timeout, and one that ran out meanwhile pauses", async ({
  server,
  create,
}) => {
  const [frozen, running] = [await create(), await create({ lifecycle: { onTimeout: "pause" } })];
  for (const sandbox of [frozen, running]) await background(sandbox, "while :; do sleep 600; done");
  await frozen.setTimeout(scaled(3000));
  const endAt = Date.now() + scaled(3000);
  await frozen.pause();
  await running.setTimeout(Math.max(1000, endAt - Date.now() - 1000));
  const [usage, committed] = [cpuSecondsOf(frozen.sandboxId), await server.committedMiB()];

  await server.crash();
  await sleep(endAt - Date.now());
  await server.restart();

  await becomes(server, running, "frozen");
  expect([await conditionOf(server, frozen), cpuSecondsOf(frozen.sandboxId)]).toEqual(["frozen", usage]);
  expect(await server.committedMiB()).toBe(committed);
  for (const sandbox of [frozen, running]) {
    await sandbox.connect();
    await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(1);
  }
});

test("stop --kill ends every process, and stores the sandboxes that keep their files", async ({
  server,
  create,
}) => {
  const [frozen, persistent, ordinary] = await Promise.all([
    createWithFile(create),
    createWithFile(create, { metadata: PERSISTENT }),
    createWithFile(create),
  ]);
  await frozen.sandbox.pause();
  const group = serverGroupOf(frozen.sandbox.sandboxId);

  await server.stop({ killSandboxes: true });

  expect(cgroupsNamed(group)).toEqual([]);
  await server.restart();
  expect(await conditionOf(server, ordinary.sandbox)).toBe("killed");
  for (const { sandbox, digest } of [frozen, persistent]) {
    expect(await conditionOf(server, sandbox)).toBe("stored");
    expect(await sh(await sandbox.connect(), DIGEST)).toBe(digest);
  }
});
