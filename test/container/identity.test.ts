import { spawnSync } from "node:child_process";
import { readFileSync, readlinkSync } from "node:fs";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { hostPid, processesIn, statusField } from "../support/host.ts";
import { background, python, sh } from "../support/shell.ts";

const NAMESPACES = ["user", "pid", "mnt", "ipc", "uts", "cgroup", "net"];
const NOBODY = 65_534;

const rootProcess = async (sandbox) =>
  hostPid(sandbox.sandboxId, (await background(sandbox, "exec sleep 600", { user: "root" })).pid);

test("each sandbox has seven namespaces of its own", async ({ create }) => {
  const pids = [process.pid, await rootProcess(await create()), await rootProcess(await create())];

  for (const name of NAMESPACES) {
    expect(new Set(pids.map((pid) => readlinkSync(`/proc/${pid}/ns/${name}`))).size, name).toBe(3);
  }
});

test.for(["uid_map", "gid_map"])(
  "each sandbox's %s has 65,536 ids that nobody else has",
  async (map, { create }) => {
    const ranges = [];
    for (const sandbox of await Promise.all([create(), create(), create()])) {
      const text = readFileSync(`/proc/${await rootProcess(sandbox)}/${map}`, "utf8");
      ranges.push(text.trim().split(/\s+/).map(Number));
    }

    expect(ranges).toEqual(ranges.map(() => [0, expect.any(Number), 65_536]));
    const starts = [0, ...ranges.map(([, start]) => start)].toSorted((a, b) => a - b);
    for (let index = 1; index < starts.length; index++) {
      expect(starts[index] - starts[index - 1]).toBeGreaterThanOrEqual(65_536);
    }
  },
);

test("no process of a sandbox has an id or a group of the host's", async ({ sandbox }) => {
  await rootProcess(sandbox);

  const ids = processesIn(sandbox.sandboxId).flatMap((pid) =>
    ["Uid", "Gid", "Groups"].flatMap((field) => statusField(pid, field)?.match(/\d+/g) ?? []),
  );

  expect(Math.min(...ids.map(Number))).toBeGreaterThan(65_535);
  expect(ids).not.toEqual([]);
});

test("a sandbox that uses up its inotify instances leaves its neighbour's", async ({ create }) => {
  const [greedy, neighbour] = await Promise.all([create(), create()]);
  const hoard = python(`
import ctypes, resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
count = 0
while count < 10000 and ctypes.CDLL(None).inotify_init() >= 0: count += 1
print(count, flush=True)
time.sleep(600)`);

  const first = await background(greedy, hoard);
  await expect.poll(() => Number(first.stdout)).toBeGreaterThan(0);
  const second = await background(neighbour, hoard);

  await expect.poll(() => second.stdout).toBe(first.stdout);
});

test("another user of the host cannot reach a sandbox's setuid program, disk or channel", async ({
  server,
  sandbox,
}) => {
  await sh(sandbox, "cp /usr/bin/id /tmp/id && chmod 4755 /tmp/id", { user: "root" });
  const program = `/proc/${await rootProcess(sandbox)}/root/tmp/id`;
  const folder = `${server.home.lanes}/container/${sandbox.sandboxId}`;
  const canSee = (uid, path) => spawnSync("test", ["-e", path], { uid, gid: uid }).status === 0;

  for (const path of [program, folder]) {
    expect(canSee(0, path), path).toBe(true);
    expect(canSee(NOBODY, path), path).toBe(false);
  }
});
