import { randomBytes } from "node:crypto";
import { NotFoundError, SandboxError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { sha256 } from "../support/data.ts";
import { take, textOf } from "../support/envd.ts";
import { MiB } from "../support/host.ts";
import { background, sh, waitFor } from "../support/shell.ts";

test("without stdin, a reader sees the end of input at once", async ({ sandbox }) => {
  expect(await sh(sandbox, "wc -c")).toBe("0");
});

test("input arrives as it is sent, and closing it ends the reader", async ({ sandbox }) => {
  const cat = await background(sandbox, "cat", { stdin: true });

  await cat.sendStdin("one\n");
  await expect.poll(() => cat.stdout).toBe("one\n");
  await cat.sendStdin("");
  await cat.sendStdin("twö");
  await cat.closeStdin();

  expect((await cat.wait()).stdout).toBe("one\ntwö");
});

test("input far larger than a pipe waits for the reader, and holds up nothing else", async ({ sandbox }) => {
  const data = randomBytes(2 * MiB);
  const hasher = await background(sandbox, `${waitFor("go")}; sha256sum`, { stdin: true });

  const sent = hasher.sendStdin(data);
  await sh(sandbox, "touch go");
  await sent;
  await hasher.closeStdin();

  expect((await hasher.wait()).stdout).toContain(sha256(data));
});

test("closing twice is fine, and writing afterwards is an error", async ({ sandbox }) => {
  const sleeper = await background(sandbox, "sleep 600", { stdin: true });

  await sleeper.closeStdin();
  await sleeper.closeStdin();

  await expect(sleeper.sendStdin("late")).rejects.toThrow(SandboxError);
});

test("input for a command that has no stdin, or closed its own, is an error", async ({ sandbox }) => {
  const without = await background(sandbox, "sleep 600");
  const closed = await background(sandbox, "exec <&-; echo closed; sleep 600", { stdin: true });
  await expect.poll(() => closed.stdout).toBe("closed\n");

  await expect(without.sendStdin("a")).rejects.toThrow(SandboxError);
  await expect(closed.sendStdin("a")).rejects.toThrow(SandboxError);
  expect(await sandbox.commands.list()).toHaveLength(2);
});

test("input for an unknown pid is not found", async ({ sandbox }) => {
  await expect(sandbox.commands.sendStdin(999_999, "a")).rejects.toThrow(NotFoundError);
  await expect(sandbox.commands.closeStdin(999_999)).rejects.toThrow(NotFoundError);

  const input = sandbox.commands.streamInput(999_999);
  await input.send("a");
  await expect(input.close()).rejects.toThrow(NotFoundError);
});

test("streamed input is acted on while the stream is open, in order", async ({ sandbox }) => {
  const cat = await background(sandbox, "cat", { stdin: true });
  const input = sandbox.commands.streamInput(cat.pid, { timeoutMs: 0 });
  const lines = Array.from({ length: 500 }, (_, index) => `${index}\n`);

  await input.send("first\n");
  await expect.poll(() => cat.stdout).toBe("first\n");
  for (const line of lines) await input.send(line);
  await input.close();
  await cat.sendStdin("still open\n");
  await cat.closeStdin();

  expect((await cat.wait()).stdout).toBe(`first\n${lines.join("")}still open\n`);
});

test("a request that leaves stdin out gets an open pipe, as older clients expect", async ({
  sandbox,
  envd,
}) => {
  const { pid, stream } = await envd.start("head -1");

  await sandbox.commands.sendStdin(pid, "hello\n");

  expect(textOf(await take(stream))).toBe("hello\n");
});

test("one call can send more input than fits an ordinary message", async ({ sandbox, envd }) => {
  const counter = await background(sandbox, "wc -c", { stdin: true });

  // The SDK would take seconds to encode it.
  const input = { stdin: Buffer.alloc(15_000_000).toString("base64") };
  const reply = await envd.call("process.Process/SendInput", { process: { pid: counter.pid }, input });
  expect(reply.status).toBe(200);
  await counter.closeStdin();

  expect((await counter.wait()).stdout).toBe("15000000\n");
});
