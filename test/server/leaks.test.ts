import { randomInt } from "node:crypto";
import { dirname } from "node:path";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import pLimit from "p-limit";
import { expect } from "vitest";
import { loadTrim } from "../../src/freed-memory.ts";
import { PATIENCE_MS, scaled } from "../support/deadlines.ts";
import { createOn, test } from "../support/fixtures.ts";
import * as host from "../support/host.ts";
import { IS_LONG_RUN, LENGTH } from "../support/seeds.ts";
import { CLI } from "../support/server.ts";
import { background, sh } from "../support/shell.ts";

/** The agent and its spare workers, the last of which starts a moment after the sandbox. */
const IDLE_PROCESSES = 3;
/** A fifth of them must outnumber the spare descriptors that are allowed. */
const CYCLES = IS_LONG_RUN ? 500 : 150;

async function census(server, group) {
  return {
    sandboxes: (await server.status()).sandboxes,
    folders: server.sandboxFolders().length,
    cgroups: host.cgroupsNamed(group).length,
    processes: host.processesIn(group).length,
    loopDevices: host.loopDevicesNaming(server.home.root).length,
    mounts: host.mountsNaming(server.home.root).length,
  };
}

test(
  `after ${CYCLES} creates and kills, some aborted, every count is back at its start`,
  { timeout: scaled(300_000) },
  async ({ startServer }) => {
    const server = await startServer({ pool: 2 });
    await server.poolFilled();
    const group = host.serverGroupOf(server.sandboxFolders()[0]);
    await expect.poll(() => host.processesIn(group)).toHaveLength(2 * IDLE_PROCESSES);
    const start = await census(server, group);
    const descriptors = host.descriptorCount(server.pid);
    const cycle = async (round) => {
      if (round % 5 === 0) {
        const signal = AbortSignal.timeout(randomInt(50));
        return server.api("POST", "/v2/sandboxes", { json: { templateID: "base" }, signal }).catch(() => {});
      }
      const sandbox = await createOn(server);
      if (round % 5 === 1) await background(sandbox, "sleep 600");
      await sandbox.kill();
    };

    const limit = pLimit(4);
    await Promise.all(Array.from({ length: CYCLES }, (_, round) => limit(cycle, round)));

    // A client that hung up just after the reply was sent cannot be told from one that read it.
    const settled = async () => {
      const { body: unclaimed } = await server.api("GET", "/v2/sandboxes");
      for (const { sandboxID } of unclaimed) await server.api("DELETE", `/sandboxes/${sandboxID}`);
      return census(server, group);
    };
    await expect.poll(settled, { timeout: 4 * PATIENCE_MS, interval: 250 }).toEqual(start);
    await expect.poll(() => host.descriptorCount(server.pid)).toBeLessThanOrEqual(descriptors + 20);
    await server.crash();
    await server.restart();
    await expect.poll(() => census(server, group)).toEqual(start);
  },
);

test("finished commands, watches and transfers leave nothing in a sandbox", async ({ sandbox }) => {
  const agent = host.hostPid(sandbox.sandboxId, 1);
  const counts = () => ({
    descriptors: host.descriptorCount(agent),
    processes: host.processesIn(sandbox.sandboxId).length,
    cgroups: host.cgroupsNamed(sandbox.sandboxId).length,
  });
  await expect.poll(() => counts().processes).toBe(IDLE_PROCESSES);
  // Once the agent has answered, it has finished starting that worker.
  await sandbox.getMetrics();
  const start = counts();

  for (let round = 0; round < 10 * LENGTH; round++) {
    await sh(sandbox, "truncate -s 1G sparse");
    await (await background(sandbox, "sleep 600 & cat", { stdin: true })).kill();
    await (await sandbox.pty.create({ cols: 80, rows: 24, onData() {} })).kill();
    await (await sandbox.files.watchDir("/tmp", () => {})).stop();
    await (await sandbox.files.read("sparse", { format: "stream" })).cancel();
    await sandbox.files.write("a", "a");
  }

  await expect.poll(counts).toEqual(start);
});

test("freed buffers go back to the kernel, although others among them are still in use", async () => {
  setFlagsFromString("--expose-gc");
  const [collect, trim] = [runInNewContext("gc"), loadTrim(dirname(CLI))];
  const buffers = Array.from({ length: 4000 }, () => Buffer.alloc(50_000, 1));
  const peak = process.memoryUsage.rss();

  for (const index of buffers.keys()) if (index % 10 !== 9) buffers[index] = undefined;

  const givenBack = () => (collect(), trim(), peak - process.memoryUsage.rss());
  await expect.poll(givenBack).toBeGreaterThan(120 * host.MiB);
  expect(buffers.at(-1)).toEqual(Buffer.alloc(50_000, 1));
});
