import { FileNotFoundError, InvalidArgumentError, NotFoundError, TimeoutError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { scaled } from "../support/deadlines.ts";
import { background, sh } from "../support/shell.ts";

async function watch(sandbox, path, options = {}) {
  const events = [];
  const handle = await sandbox.files.watchDir(path, (event) => void events.push(event), {
    timeoutMs: 0,
    ...options,
  });
  const seen = () => events.map(({ type, name }) => `${type} ${name}`);
  return { events, handle, seen, sees: (line) => expect.poll(seen).toContain(line) };
}

test("a watch reports each kind of change, in order", async ({ sandbox }) => {
  await sandbox.files.makeDir("d");
  const watcher = await watch(sandbox, "d");

  await sh(sandbox, "cd d; echo a > a; chmod 600 a; mv a b; rm b");

  await watcher.sees("remove b");
  expect([...new Set(watcher.seen())]).toEqual([
    "create a",
    "write a",
    "chmod a",
    "rename a",
    "create b",
    "remove b",
  ]);
});

test("a plain watch ignores subfolders", async ({ sandbox }) => {
  await sandbox.files.makeDir("d/sub");
  const watcher = await watch(sandbox, "d");

  await sandbox.files.write("d/sub/deep", "a");
  await sandbox.files.write("d/top", "a");

  await watcher.sees("write top");
  expect(watcher.seen().join()).not.toContain("deep");
});

test("a recursive watch covers old, new and renamed subfolders", async ({ sandbox }) => {
  await sandbox.files.makeDir("d/old");
  const watcher = await watch(sandbox, "d", { recursive: true });

  await sandbox.files.write("d/old/a", "a");
  await watcher.sees("write old/a");

  // The file appears before any watch can be put on its folder.
  await sh(sandbox, "mkdir -p d/new/deep && echo b > d/new/deep/b");
  await watcher.sees("create new/deep/b");

  await sandbox.files.rename("d/new", "d/moved");
  await watcher.sees("create moved");
  await sandbox.files.write("d/moved/deep/c", "c");
  await watcher.sees("write moved/deep/c");
});

test("a watch sees changes in a folder that came with the template", async ({ sandbox }) => {
  const watcher = await watch(sandbox, "/etc");

  await sh(sandbox, "echo '# note' >> /etc/profile", { user: "root" });

  await watcher.sees("write profile");
});

test("events carry the entry when asked", async ({ sandbox }) => {
  await sandbox.files.makeDir("d");
  const watcher = await watch(sandbox, "d", { includeEntry: true });

  await sandbox.files.write("d/a", "12345");

  await expect
    .poll(() => watcher.events.findLast(({ type }) => type === "write")?.entry)
    .toMatchObject({ name: "a", path: "/home/user/d/a", type: "file", size: 5 });
});

test("stopping a watch leaves another on the same folder", async ({ sandbox }) => {
  await sandbox.files.makeDir("d");
  const stopped = await watch(sandbox, "d");
  const kept = await watch(sandbox, "d");

  await stopped.handle.stop();
  await sandbox.files.write("d/a", "a");

  await kept.sees("write a");
});

test("stopped watches are given back", async ({ sandbox }) => {
  // Linux allows a user 128 inotify instances.
  for (let count = 0; count < 150; count++) await (await watch(sandbox, "/tmp")).handle.stop();
  const watcher = await watch(sandbox, "/tmp");

  await sandbox.files.write("/tmp/a", "a");

  await watcher.sees("write a");
});

test("a watch ends at its timeout", async ({ sandbox }) => {
  let reason;
  await watch(sandbox, "/tmp", { timeoutMs: scaled(5000), onExit: (error) => void (reason = error) });

  await expect.poll(() => reason).toBeInstanceOf(TimeoutError);
});

test("only a folder that exists can be watched", async ({ sandbox }) => {
  await expect(watch(sandbox, "missing")).rejects.toThrow(FileNotFoundError);
  await expect(watch(sandbox, "/etc/passwd")).rejects.toThrow(InvalidArgumentError);
});

test("a dev server inside sees each write through the files API", async ({ sandbox }) => {
  const devServer = `
    fs.watch("app.js", () => console.log(fs.readFileSync("app.js", "utf8")));
    console.log("watching");`;
  await sandbox.files.write("app.js", "version 0");
  const command = await background(sandbox, `node -e '${devServer}'`);
  await expect.poll(() => command.stdout).toContain("watching");

  for (const version of ["version 1", "version 2", "version 3"]) {
    await sandbox.files.write("app.js", version);
    await expect.poll(() => command.stdout).toContain(version);
  }
});

test("a watch whose folder is renamed says so and ends", async ({ sandbox }) => {
  await sandbox.files.makeDir("d");
  let ending;
  const watcher = await watch(sandbox, "d", { onExit: (error) => void (ending = error) });

  await sandbox.files.rename("d", "e");

  await expect.poll(() => ending).toBeInstanceOf(NotFoundError);
  expect(watcher.seen()).toEqual(["rename ."]);
});
