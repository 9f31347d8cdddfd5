import { randomUUID } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { FileNotFoundError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { take, textOf } from "../support/envd.ts";
import { attempt, background, countProcesses, sh } from "../support/shell.ts";

const asRoot = { user: "root" };

function plantCanary(onTestFinished) {
  const folder = mkdtempSync("/var/tmp/glovebox-canary-");
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const path = join(folder, "canary");
  writeFileSync(path, "untouched");
  return { folder, path };
}

test("a new process holds descriptors 0, 1 and 2 only", async ({ sandbox, envd }) => {
  await background(sandbox, "cat", { stdin: true });
  await sandbox.files.watchDir("/tmp", () => {}, { timeoutMs: 0 });
  const command = "ls -1 --color=never /proc/$$/fd; true";

  const piped = await take((await envd.start(command)).stream);
  const terminal = await take((await envd.start(command, { pty: { size: { cols: 80, rows: 24 } } })).stream);

  expect(textOf(piped)).toBe("0\n1\n2\n");
  expect(textOf(terminal, "pty")).toBe("0\r\n1\r\n2\r\n");
});

test("a host path reads as not found, by name, by link or by climbing", async ({
  sandbox,
  onTestFinished,
}) => {
  const { folder, path } = plantCanary(onTestFinished);
  await sh(sandbox, `ln -s ${path} file-link; ln -s ${folder} folder-link`);

  for (const route of [
    path,
    "file-link",
    "folder-link/canary",
    `../../../../..${path}`,
    `/proc/self/root${path}`,
  ]) {
    await expect(sandbox.files.read(route), route).rejects.toThrow(FileNotFoundError);
  }
  expect(await attempt(sandbox, `cat ${path}`, asRoot)).toMatchObject({ exitCode: 1, stdout: "" });
});

test("writing, moving and removing a host path act inside the sandbox", async ({
  sandbox,
  onTestFinished,
}) => {
  const { folder, path } = plantCanary(onTestFinished);
  await sandbox.files.makeDir(folder);
  await sh(sandbox, `ln -s ${folder} link`);

  await sandbox.files.write("link/canary", "changed");
  expect(await sandbox.files.read(path)).toBe("changed");
  await sandbox.files.rename(path, `${folder}/moved`);
  await sandbox.files.remove(path);

  expect(readFileSync(path, "utf8")).toBe("untouched");
  expect(existsSync(join(folder, "moved"))).toBe(false);
});

test("no other sandbox, now or later, sees what one changed", async ({ create }) => {
  const [vandal, neighbour] = await Promise.all([create(), create()]);
  const survey =
    "sha256sum /etc/passwd /usr/bin/git; stat -c %a /usr/bin/curl; ls -A /tmp /dev/shm /home/user";
  const pristine = await sh(neighbour, survey);

  const changes =
    "echo >> /etc/passwd; rm /usr/bin/git; chmod 0 /usr/bin/curl; touch {/tmp,/dev/shm,/home/user}/x";
  await sh(vandal, `set -e; ${changes}; sync -f /`, asRoot);

  expect(await sh(neighbour, survey)).toBe(pristine);
  await vandal.kill();
  expect(await sh(await create(), survey)).toBe(pristine);
});

test("sandboxes share no processes or IPC objects", async ({ create }) => {
  const [first, second] = await Promise.all([create(), create()]);
  await sh(first, "ipcmk --semaphore 1; sleep 600 &");
  await expect.poll(() => countProcesses(first, "sleep 600")).toBe(1);

  expect(await countProcesses(second, "sleep 600")).toBe(0);
  expect(await sh(first, "ipcs -s")).toContain("0x");
  expect(await sh(second, "ipcs -s")).not.toContain("0x");
});

test("loopback is the only interface that is up, and every route ends there", async ({ sandbox }) => {
  const routes = "ip -4 route show table all; ip -6 route show table all";

  expect(await sh(sandbox, "ip -brief link show up | cut -d' ' -f1")).toBe("lo");
  expect(await sh(sandbox, `(${routes}) | grep -v 'dev lo' || true`)).toBe("");
});

test("a command cannot find the channel to the host", async ({ sandbox }) => {
  const name = randomUUID();
  await sh(sandbox, `python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("/tmp/${name}")'`);

  const sockets = await attempt(
    sandbox,
    "find / -path /proc -prune -o -path /usr -prune -o -type s -print",
    asRoot,
  );

  expect(sockets.stdout).toBe(`/tmp/${name}\n`);
});

test("root cannot end the sandbox by signalling everything in it", async ({ sandbox }) => {
  await attempt(
    sandbox,
    "for signal in TERM INT HUP QUIT SEGV STOP KILL; do kill -$signal 1; done; kill -KILL -1",
    asRoot,
  );

  expect(await sh(sandbox, "echo alive")).toBe("alive");
});

test("a wrecked file system gives errors, not hangs", async ({ sandbox }) => {
  const { pid } = await background(sandbox, "sleep 600");

  await sh(sandbox, "cd /etc; rm passwd group; mkfifo passwd; ln -s /dev/zero group; rm /bin/bash", asRoot);

  await expect(sandbox.commands.run("true")).rejects.toThrow(/user|bash/);
  await expect(sandbox.files.read("a")).rejects.toThrow(/user/);
  expect(await sandbox.commands.kill(pid)).toBe(true);
  expect(await sandbox.kill()).toBe(true);
});
