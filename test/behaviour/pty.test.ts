import { SandboxError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { background, countProcesses, resultOf, sh } from "../support/shell.ts";

// A terminal echoes what is typed, so the tests look for text that only running the command can produce.
async function openTerminal(sandbox, options = {}) {
  const terminal = {
    screen: "",
    onData: (data) => void (terminal.screen += Buffer.from(data).toString()),
    type: (text) => sandbox.pty.sendInput(terminal.handle.pid, Buffer.from(text)),
    shows: (pattern) => expect.poll(() => terminal.screen).toMatch(pattern),
  };
  const { onData } = terminal;
  terminal.handle = await sandbox.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData, ...options });
  return terminal;
}

test("a terminal runs what is typed, and reports the shell's exit code", async ({ sandbox }) => {
  const terminal = await openTerminal(sandbox, { cwd: "/tmp", envs: { NAME: "wörld" } });

  await terminal.type("echo $NAME:$TERM:$PWD:$(whoami):$(stat -c %U $(tty)); exit 4\n");

  expect(await resultOf(terminal.handle.wait())).toMatchObject({ exitCode: 4 });
  expect(terminal.screen).toContain("wörld:xterm-256color:/tmp:user:user\r\n");
  expect(terminal.screen).not.toMatch(/no job control|cannot set terminal|locale/);
});

test("a resize reaches the program that is running", async ({ sandbox }) => {
  const terminal = await openTerminal(sandbox, { cols: 100, rows: 30 });
  await terminal.type(`bash -c 'trap "stty size" WINCH; stty size; while :; do sleep 0.05; done'\n`);
  await terminal.shows("30 100");

  await sandbox.pty.resize(terminal.handle.pid, { cols: 132, rows: 43 });

  await terminal.shows("43 132");
});

test("Ctrl-C interrupts the foreground job and leaves the shell", async ({ sandbox }) => {
  const terminal = await openTerminal(sandbox);
  await terminal.type("sleep 600\n");
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(1);

  await terminal.type("\x03");
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(0);

  await terminal.type("echo status=$?\n");
  await terminal.shows("status=130");
});

test("sudo and /dev/tty work in a terminal", async ({ sandbox, traits }) => {
  const terminal = await openTerminal(sandbox);

  await terminal.type(
    `echo uid=$(sudo id -u) > ${traits.lacks.includes("dev-tty") ? "$(tty)" : "/dev/tty"}\n`,
  );

  await terminal.shows("uid=0");
});

test("a client reconnects to a terminal and sees what it missed", async ({ sandbox }) => {
  const terminal = await openTerminal(sandbox);
  await terminal.handle.disconnect();
  await sh(sandbox, "true");
  await terminal.type("echo missed=$((6 * 7)); touch printed\n");
  await expect.poll(() => sandbox.files.exists("printed")).toBe(true);

  await sandbox.pty.connect(terminal.handle.pid, { onData: terminal.onData, timeoutMs: 0 });

  await terminal.shows("missed=42");
});

test("keys can be streamed", async ({ sandbox }) => {
  const terminal = await openTerminal(sandbox);
  const keys = sandbox.pty.streamInput(terminal.handle.pid, { timeoutMs: 0 });

  for (const key of "echo typed=$((6 * 7))\n") await keys.send(key);

  await terminal.shows("typed=42");
  await keys.close();
});

test("killing a terminal ends its jobs too", async ({ sandbox }) => {
  const terminal = await openTerminal(sandbox);
  await terminal.type("nohup sleep 600 & sleep 600\n");
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(2);

  expect(await sandbox.pty.kill(terminal.handle.pid)).toBe(true);

  expect(await resultOf(terminal.handle.wait())).toMatchObject({ error: "signal: killed" });
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(0);
});

test("input of the wrong kind is an error", async ({ sandbox }) => {
  const { handle } = await openTerminal(sandbox);
  const command = await background(sandbox, "cat", { stdin: true });

  await expect(sandbox.commands.sendStdin(handle.pid, "a")).rejects.toThrow(SandboxError);
  await expect(sandbox.commands.closeStdin(handle.pid)).rejects.toThrow(SandboxError);
  await expect(sandbox.pty.sendInput(command.pid, Buffer.from("a"))).rejects.toThrow(SandboxError);
  await expect(sandbox.pty.resize(command.pid, { cols: 1, rows: 1 })).rejects.toThrow(SandboxError);
});
