// `e2b-oldest` is the first release that reads E2B_SANDBOX_URL. Every other test uses the newest.
import { AuthenticationError, CommandExitError, NotFoundError, Sandbox } from "e2b-oldest";
import { expect, vi } from "vitest";
import { test as base } from "../support/common-server.ts";
import { send } from "../support/http.ts";

const test = base.extend({
  sandbox: async ({ server }, use) => {
    for (const [name, value] of Object.entries(server.env)) vi.stubEnv(name, value);
    const sandbox = await Sandbox.create({ envs: { A: "1" }, metadata: { "a b": "c&d" } });
    await use(sandbox);
    await sandbox.kill();
  },
});

test("it creates, finds, extends and kills a sandbox", async ({ sandbox }) => {
  const { sandboxId } = sandbox;

  const again = await Sandbox.connect(sandboxId);
  await again.setTimeout(3_000_000);

  expect(await Sandbox.list({ query: { metadata: { "a b": "c&d" } } }).nextItems()).toMatchObject([
    { sandboxId },
  ]);
  expect((await sandbox.getInfo()).endAt - Date.now()).toBeGreaterThan(2_000_000);
  await expect.poll(() => sandbox.getMetrics()).not.toEqual([]);
  expect(await again.isRunning()).toBe(true);
  expect(await Sandbox.kill(sandboxId)).toBe(true);
  expect(await sandbox.isRunning()).toBe(false);
  expect(await Sandbox.kill(sandboxId)).toBe(false);
});

test("it pauses a sandbox, and resumes it by connecting", async ({ sandbox }) => {
  const { pid } = await sandbox.commands.run("sleep 600", { background: true });

  expect([await sandbox.betaPause(), await sandbox.betaPause()]).toEqual([true, false]);
  expect([(await sandbox.getInfo()).state, await sandbox.isRunning()]).toEqual(["paused", false]);
  const again = await Sandbox.connect(sandbox.sandboxId);

  expect(await again.commands.list()).toMatchObject([{ pid }]);
  expect(await sandbox.commands.run("echo $A")).toMatchObject({ stdout: "1\n" });
});

test("it runs commands, feeds them and kills them", async ({ sandbox: { commands } }) => {
  expect(await commands.run("echo $A $(whoami)")).toMatchObject({ stdout: "1 user\n" });
  await expect(commands.run("exit 3")).rejects.toThrow(CommandExitError);

  const cat = await commands.run("cat", { background: true, stdin: true });
  await commands.sendStdin(cat.pid, "hello");
  await expect.poll(() => cat.stdout).toBe("hello");
  expect(await commands.list()).toMatchObject([{ pid: cat.pid }]);
  expect(await cat.kill()).toBe(true);
});

test("it gets no broken characters, although it decodes each chunk alone", async ({ sandbox }) => {
  const { stdout } = await sandbox.commands.run(`python3 -c 'print("a" * 8191 + "€" * 50000)'`);

  expect(stdout.indexOf("\uFFFD")).toBe(-1);
  expect(stdout).toHaveLength(8191 + 50_000 + 1);
});

test("it drives a terminal", async ({ sandbox }) => {
  let screen = "";
  const onData = (data) => void (screen += Buffer.from(data).toString());
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData });

  await sandbox.pty.resize(terminal.pid, { cols: 100, rows: 30 });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();

  expect(screen).toContain("30 100");
});

test("it writes, watches, lists and downloads files", async ({ sandbox }) => {
  const { files } = sandbox;
  const changed = [];
  await files.makeDir("d");
  const watch = await files.watchDir("d", ({ name }) => void changed.push(name));

  await files.write([{ path: "d/a", data: "hello" }]);
  await files.rename("d/a", "d/b");

  await expect.poll(() => changed).toContain("b");
  await watch.stop();
  expect(await files.list("d")).toMatchObject([{ name: "b", type: "file", size: 5 }]);
  expect(await files.read("d/b")).toBe("hello");
  expect(await send("GET", await sandbox.downloadUrl("d/b"))).toMatchObject({ body: "hello" });
});

test("it gets its own error classes", async ({ sandbox }) => {
  await expect(sandbox.files.read("missing")).rejects.toThrow(NotFoundError);
  await expect(sandbox.files.list("missing")).rejects.toThrow(NotFoundError);
  await expect(Sandbox.create({ apiKey: "e2b_00" })).rejects.toThrow(AuthenticationError);
});
