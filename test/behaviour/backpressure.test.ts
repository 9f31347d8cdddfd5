import { SandboxError } from "e2b";
import { expect } from "vitest";
import { chunksOf, endOf, take, textOf } from "../support/envd.ts";
import { test } from "../support/fixtures.ts";
import { MiB, peakResidentMiB, residentMiB } from "../support/host.ts";
import { background, failureOf, sh, waitFor } from "../support/shell.ts";

/** ASan holds on to freed memory, and keeps a shadow of all of it. */
const SANITIZER_OVERHEAD_MIB = process.env.GLOVEBOX_TEST_BUILD ? 24 : 0;

const agentMiB = async (sandbox) => Number(await sh(sandbox, "ps -o rss= -p 1")) / 1024;

/** Waits until a process has written something and then stopped, and gives how much that was. */
async function bytesWrittenOnceBlocked(sandbox, pid) {
  const written = async () =>
    Number(await sh(sandbox, `sleep 0.3; awk '/^wchar/ {print $2}' /proc/${pid}/io`));
  let before;
  let now;
  await expect
    .poll(async () => {
      [before, now] = [now, await written()];
      return now > 65_536 && now === before;
    })
    .toBe(true);
  return now;
}

async function countOutput(stream) {
  let bytes = 0;
  for await (const message of stream) bytes += chunksOf([message])[0]?.length ?? 0;
  return bytes;
}

test("a reader that pauses makes the command wait, and loses nothing", async ({ server, sandbox, envd }) => {
  const before = residentMiB(server.pid);
  const { pid, stream } = await envd.start("exec head -c 256M /dev/zero");

  expect(await bytesWrittenOnceBlocked(sandbox, pid)).toBeLessThan(64 * MiB);

  expect(await countOutput(stream)).toBe(256 * MiB);
  expect(peakResidentMiB(server.pid) - before).toBeLessThan(100);
});

test("a reader that stops does not hold up another, and is told what it lost", async ({ envd, sandbox }) => {
  const { pid, stream: stalled } = await envd.start(`${waitFor("go")}; head -c 64M /dev/zero; exit 7`);
  const eager = await envd.stream("process.Process/Connect", { process: { pid } });
  await eager.next();
  await sandbox.files.write("go", "");

  expect(await countOutput(eager)).toBe(64 * MiB);

  const late = await take(stalled);
  expect(textOf(late).length).toBeLessThan(64 * MiB);
  expect(textOf(late, "stderr")).toMatch(/dropped/i);
  expect(endOf(late)).toMatchObject({ exitCode: 7 });
});

test("a command with a stalled reader can still be killed", async ({ sandbox, envd }) => {
  const { pid, stream } = await envd.start("exec yes");
  await bytesWrittenOnceBlocked(sandbox, pid);

  expect(await sandbox.commands.kill(pid)).toBe(true);

  expect(endOf(await take(stream))).toMatchObject({ status: "signal: killed" });
});

test("endless output with no reader is counted, and memory stays flat", async ({
  server,
  create,
  sandbox,
  envd,
}) => {
  const neighbour = await create();
  const before = { server: residentMiB(server.pid), agent: await agentMiB(sandbox) };
  const command = await background(sandbox, "yes", { retainOutput: false });
  await command.disconnect();

  await expect
    .poll(async () => Number((await envd.listed(command.pid)).droppedBytes))
    .toBeGreaterThan(512 * MiB);

  expect(residentMiB(server.pid) - before.server).toBeLessThan(50);
  expect((await agentMiB(sandbox)) - before.agent).toBeLessThan(8 + SANITIZER_OVERHEAD_MIB);
  expect(await sh(neighbour, "echo here")).toBe("here");
});

test("a download that is not read holds up nothing else in the sandbox", async ({ server, sandbox }) => {
  await sh(sandbox, "truncate -s 1G sparse");
  const before = residentMiB(server.pid);

  const download = await sandbox.files.read("sparse", { format: "stream" });

  expect(await sh(sandbox, "head -c 8M /dev/zero | tr '\\0' x")).toHaveLength(8 * MiB);
  expect(residentMiB(server.pid) - before).toBeLessThan(100);
  await download.cancel();
  expect(await sandbox.files.exists("sparse")).toBe(true);
});

test("the kept output of many commands does not exhaust a small sandbox", async ({ create }) => {
  const sandbox = await create({ memoryMB: 128 });

  for (let round = 0; round < 16; round++) {
    const commands = await Promise.all(
      Array.from({ length: 10 }, () => background(sandbox, `${waitFor(`go${round}`)}; head -c 1M /dev/zero`)),
    );
    for (const command of commands) await command.disconnect();
    await sandbox.files.write(`go${round}`, "");
    await expect.poll(() => sandbox.commands.list()).toEqual([]);
  }

  expect(await sh(sandbox, `python3 -c 'print(len(b"x" * (48 << 20)) >> 20)'`)).toBe("48");
});

test("input that nobody reads fails when the command ends", async ({ sandbox }) => {
  const sleeper = await background(sandbox, "head -c 1; sleep 600", { stdin: true });
  const failure = failureOf(sleeper.sendStdin("x".repeat(2 * MiB)));
  await expect.poll(() => sleeper.stdout).toBe("x");

  await sleeper.kill();

  expect(await failure).toBeInstanceOf(SandboxError);
});

test("a long-lived watch holds no copy of the output that the agent kept", async ({ sandbox }) => {
  for (let count = 0; count < 20; count++) await sh(sandbox, "head -c 1000000 /dev/zero");
  await sandbox.files.watchDir("/tmp", () => undefined, { timeoutMs: 0 });

  // A spare worker does hold a copy for the moment between its fork and its exec.
  const agentsLeadMiB = async () => {
    const [agent, ...workers] = (await sh(sandbox, "sleep 0.1; ps -o rss= -U root")).split(/\s+/).map(Number);
    return (agent - Math.max(...workers)) / 1024;
  };

  await expect.poll(agentsLeadMiB).toBeGreaterThan(15);
});
