import { existsSync } from "node:fs";
import { expect } from "vitest";
import { test } from "../support/fixtures.ts";
import { mountsNaming } from "../support/host.ts";
import { attempt, python, sh } from "../support/shell.ts";

const asRoot = { user: "root" };

const READ_ONLY = ["/sys", "/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];
const MASKED = ["/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/acpi", "/proc/scsi", "/sys/firmware"];

/** The paths, out of those that exist, for which a Python condition on `path` holds. */
async function pathsWhere(sandbox, paths, condition) {
  const program = `
import os, stat
for path in ${JSON.stringify(paths)}:
    if os.path.exists(path) and (${condition}): print(path)`;
  return (await sh(sandbox, python(program), asRoot)).split("\n").filter(Boolean);
}

const writable = (sandbox, paths) =>
  pathsWhere(
    sandbox,
    paths,
    "not os.statvfs(path).f_flag & os.ST_RDONLY and not stat.S_ISCHR(os.stat(path).st_mode)",
  );

test("the root is an overlay, and the host's mount table knows nothing of it", async ({
  server,
  sandbox,
}) => {
  expect(await sh(sandbox, "findmnt -n -o FSTYPE /")).toBe("overlay");
  expect(mountsNaming(server.home.root)).toEqual([]);
});

test("the kernel's controls are read-only, and root cannot change that", async ({ sandbox }) => {
  for (const command of [
    "mount -o remount,rw /sys",
    "mount -o remount,bind,rw /proc/sys",
    "umount /proc/sys",
  ]) {
    expect((await attempt(sandbox, command, asRoot)).exitCode, command).not.toBe(0);
  }

  expect(await writable(sandbox, [...READ_ONLY, "/tmp"])).toEqual(["/tmp"]);
});

test("what the kernel says about the host is masked", async ({ sandbox }) => {
  const hasContent = "os.listdir(path) if os.path.isdir(path) else not stat.S_ISCHR(os.stat(path).st_mode)";

  expect(MASKED.some((path) => existsSync(path))).toBe(true);
  expect(await pathsWhere(sandbox, [...MASKED, "/proc/version"], hasContent)).toEqual(["/proc/version"]);
});

test("a sandbox sees no cgroup above its own, and can write to none", async ({ server, sandbox }) => {
  await server.poolFilled();

  const folders = await sh(sandbox, "find /sys/fs/cgroup -type d; cat /proc/self/cgroup", asRoot);

  for (const id of server.sandboxFolders()) expect(folders).not.toContain(id);
  expect(await sh(sandbox, "find /sys/fs/cgroup -type f -writable", asRoot)).toBe("");
});

test("nothing that is mounted from the host can be written", async ({ sandbox }) => {
  const writableMounts = await sh(sandbox, "findmnt -nl -O rw -o FSTYPE,TARGET", asRoot);

  const others = writableMounts
    .split("\n")
    .filter((line) => !/^(overlay|proc|tmpfs|devtmpfs|devpts|mqueue) /.test(line));

  expect(others).toEqual([]);
});
