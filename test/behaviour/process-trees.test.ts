import { TimeoutError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { scaled } from "../support/deadlines.ts";
import { endOf, take, textOf } from "../support/envd.ts";
import { attempt, background, countProcesses, resultOf, serves, sh } from "../support/shell.ts";

const SERVER = "python3 -m http.server 3000 & wait";

test("kill ends the whole tree and frees its port", async ({ sandbox }) => {
  const command = await background(sandbox, SERVER);
  await expect.poll(() => serves(sandbox, 3000)).toBe(true);

  expect(await command.kill()).toBe(true);

  expect(await resultOf(command.wait())).toMatchObject({ exitCode: -1, error: "signal: killed" });
  await expect.poll(() => serves(sandbox, 3000)).toBe(false);
  await background(sandbox, SERVER);
  await expect.poll(() => serves(sandbox, 3000)).toBe(true);
});

test("kill reaches children that changed session, parent or user, and no others", async ({ sandbox }) => {
  await background(sandbox, "sleep 700");
  const command = await background(sandbox, "setsid sleep 600 & (sleep 600 &); sudo sleep 600 & wait");
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(3);

  await command.kill();

  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(0);
  expect(await countProcesses(sandbox, "sleep 700")).toBe(1);
});

test("a daemon that left both its session and its parent outlives the kill", async ({ sandbox }) => {
  const command = await background(sandbox, "(setsid sleep 700 &); sleep 600 & wait");
  await expect.poll(() => countProcesses(sandbox, "sleep 700")).toBe(1);
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(1);

  await command.kill();

  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(0);
  expect(await countProcesses(sandbox, "sleep 700")).toBe(1);
});

test.concurrent("a timeout ends the whole tree and frees its port", async ({ sandbox, expect }) => {
  const command = await background(sandbox, SERVER, { timeoutMs: scaled(10_000) });
  await expect.poll(() => serves(sandbox, 3000)).toBe(true);

  await expect(command.wait()).rejects.toThrow(TimeoutError);

  await expect.poll(() => serves(sandbox, 3000)).toBe(false);
  expect(await sh(sandbox, "echo next")).toBe("next");
});

test.concurrent("a timeout is final for a command that ignores signals and has lost its client", async ({
  sandbox,
  expect,
}) => {
  const stubborn = "trap '' TERM INT HUP QUIT; sleep 600 & sleep 600 & touch started; kill -STOP $$";
  const command = await background(sandbox, stubborn, { timeoutMs: scaled(5000) });
  await command.disconnect();
  await expect.poll(() => sandbox.files.exists("started")).toBe(true);

  await expect.poll(() => sandbox.commands.list()).toEqual([]);
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(0);
});

test.concurrent("a command that ends in time leaves its children running past the timeout", async ({
  sandbox,
  expect,
}) => {
  await sh(sandbox, "sleep 600 &", { timeoutMs: scaled(5000) });

  await expect(sh(sandbox, "sleep 700", { timeoutMs: scaled(5500) })).rejects.toThrow(TimeoutError);

  expect(await countProcesses(sandbox, "sleep 600")).toBe(1);
});

test("kill is false for a pid that is not a running command", async ({ sandbox }) => {
  const finished = await background(sandbox, "true");
  await finished.wait();

  expect(await finished.kill()).toBe(false);
  expect(await sandbox.commands.kill(999_999)).toBe(false);
  expect(await sandbox.commands.kill(1)).toBe(false);
});

test("SIGTERM lets a command clean up", async ({ envd }) => {
  const { pid, stream } = await envd.start("trap 'echo tidy; exit 5' TERM; echo ready; sleep 600 & wait");
  await take(stream, (messages) => textOf(messages) === "ready\n");

  await envd.call("process.Process/SendSignal", { process: { pid }, signal: "SIGNAL_SIGTERM" });

  const messages = await take(stream);
  expect(textOf(messages)).toBe("tidy\n");
  expect(endOf(messages)).toMatchObject({ exitCode: 5, exited: true });
});

test("a command that signals its own group touches no other command", async ({ sandbox }) => {
  const bystander = await background(sandbox, "sleep 600");

  expect(await attempt(sandbox, "kill -KILL 0")).toMatchObject({ error: "signal: killed" });

  expect(await sandbox.commands.list()).toMatchObject([{ pid: bystander.pid }]);
});

test("a timeout of months does not fire at once", async ({ envd }) => {
  const headers = { "Connect-Timeout-Ms": "9999999999" };

  const { stream } = await envd.start("sleep 0.2; echo done", {}, { headers });

  expect(textOf(await take(stream))).toBe("done\n");
});
