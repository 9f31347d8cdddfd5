import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "e2b";
import { expect } from "vitest";
import { scaled, until } from "../support/deadlines.ts";
import { accessTokenOf, envdOf, test } from "../support/fixtures.ts";
import { cpuSecondsOf, killRuntime, NO_TRACES, processesIn } from "../support/host.ts";
import {
  becomes,
  bootIdOf,
  conditionOf,
  eventsOf,
  FILES_ONLY,
  PERSISTENT,
  visit,
  WAKES,
  WEB_SERVER,
} from "../support/lifecycle.ts";
import { background, countProcesses, failureOf, resultOf, sh } from "../support/shell.ts";

test("a pause keeps processes, their memory, servers, terminals and files", async ({ server, sandbox }) => {
  const shell = await background(sandbox, 'kept=$RANDOM$RANDOM; echo $kept; read; echo "$kept"', {
    stdin: true,
  });
  await background(sandbox, WEB_SERVER);
  let screen = "";
  const onData = (data) => void (screen += Buffer.from(data).toString());
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("half=21\n"));
  await sandbox.files.write("note", "written");
  await expect.poll(async () => (await visit(server, sandbox)).body).toBe("hello");
  await expect.poll(() => shell.stdout).toMatch(/\n/);
  const commands = await sandbox.commands.list();

  expect(await sandbox.pause()).toBe(true);
  expect(await sandbox.pause()).toBe(false);
  const again = await Sandbox.connect(sandbox.sandboxId, server.sdk);

  expect([again.sandboxId, accessTokenOf(again)]).toEqual([sandbox.sandboxId, accessTokenOf(sandbox)]);
  expect(await sandbox.commands.list()).toEqual(commands);
  expect(await sandbox.files.read("note")).toBe("written");
  expect((await visit(server, sandbox)).body).toBe("hello");
  const reader = await sandbox.commands.connect(shell.pid);
  await reader.sendStdin("\n");
  expect((await reader.wait()).stdout).toBe(shell.stdout);
  await sandbox.pty.connect(terminal.pid, { timeoutMs: 0, onData });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("echo =$((2 * half))=\n"));
  await expect.poll(() => screen).toContain("=42=");
});

test("a paused sandbox uses no CPU, answers 502, and is listed as paused", async ({
  server,
  create,
  traits,
}) => {
  const sandbox = await create({ metadata: { job: "asleep" } });
  const busy = await background(sandbox, "while :; do :; done");
  const listed = (state) =>
    Sandbox.list({ ...server.sdk, query: { state, metadata: { job: "asleep" } } }).nextItems();

  await sandbox.pause();
  // One whose memory is on the disk has no processes, and may have no cgroup.
  const used = () => (processesIn(sandbox.sandboxId).length > 0 ? cpuSecondsOf(sandbox.sandboxId) : 0);
  const usage = used();
  expect(usage === 0).toBe(traits.pausedMemory === "disk");

  expect((await failureOf(busy.wait())).message).toMatch(/sandbox/i);
  expect(await sandbox.isRunning()).toBe(false);
  expect(await envdOf(server, sandbox).call("process.Process/List")).toMatchObject({
    status: 502,
    body: { message: expect.stringMatching(/was not found.*paused/) },
  });
  expect((await visit(server, sandbox)).status).toBe(502);
  expect(await sandbox.getInfo()).toMatchObject({ state: "paused" });
  expect(await listed(["paused"])).toMatchObject([{ sandboxId: sandbox.sandboxId, state: "paused" }]);
  expect(await listed(["running"])).toEqual([]);
  expect((await failureOf(sandbox.setTimeout(60_000))).message).toMatch(/paused/);
  await sleep(300);
  expect(used()).toBe(usage);

  await sandbox.connect();
  await expect.poll(used).toBeGreaterThan(usage);
});

test.for([{ mode: "full" }, FILES_ONLY] as const)(
  "one that is paused with the mode $mode is killed without a trace",
  async (options, { server, create }) => {
    const before = await server.committedMiB();
    const sandbox = await create();
    await background(sandbox, "sleep 600");
    await sandbox.pause(options);

    expect(await sandbox.kill()).toBe(true);

    await expect.poll(() => server.tracesOf(sandbox.sandboxId)).toEqual(NO_TRACES);
    expect(await server.committedMiB()).toBe(before);
    expect((await failureOf(sandbox.connect())).message).toMatch(/not found/);
  },
);

test("a filesystem-only pause keeps files and nothing else, while another sandbox comes and goes on", async ({
  server,
  create,
  traits,
}) => {
  const before = await server.committedMiB();
  const first = await create({ envs: { A: "1" }, memoryMB: 256 });
  await sh(first, "echo unsynced > note; chown root:root note; touch /dev/shm/in-memory", {
    user: "root",
    cwd: "/home/user",
  });
  await background(first, "sleep 600");
  const bootId = await bootIdOf(first);

  await first.pause();
  expect(await server.committedMiB()).toBe(before + (traits.pausedMemory === "disk" ? 0 : 256));
  expect(await first.pause(FILES_ONLY)).toBe(true);
  expect([await first.pause(FILES_ONLY), await first.pause()]).toEqual([false, false]);

  expect(await server.committedMiB()).toBe(before);
  await expect
    .poll(() => server.tracesOf(first.sandboxId))
    .toEqual({ ...NO_TRACES, folders: expect.arrayContaining([expect.any(String)]) });
  const insisting = await server.api("POST", `/v2/sandboxes/${first.sandboxId}/connect`, {
    json: { memory: true },
  });
  expect(insisting).toMatchObject({
    status: 400,
    body: { message: expect.stringMatching(/only its files/) },
  });

  const second = await create();
  await first.connect();

  expect(await sh(first, "echo $A $(cat note) $(stat -c %U note) $(ls /dev/shm)")).toBe("1 unsynced root");
  expect(await countProcesses(first, "sleep 600")).toBe(0);
  expect(await bootIdOf(first)).not.toBe(bootId);
  expect(await sh(second, "ls")).toBe("");
  if (traits.boundary === "shared-kernel")
    expect(await sh(first, "cat /proc/self/uid_map")).not.toBe(await sh(second, "cat /proc/self/uid_map"));
});

test("onResume: reboot boots a frozen sandbox afresh, and leaves a running one alone", async ({
  sandbox,
}) => {
  await sh(sandbox, "echo kept > note");
  await background(sandbox, "sleep 600");
  const bootId = await bootIdOf(sandbox);

  await sandbox.connect({ onResume: "reboot" });
  expect(await bootIdOf(sandbox)).toBe(bootId);
  await sandbox.pause();
  await sandbox.connect({ onResume: "reboot" });

  expect(await countProcesses(sandbox, "sleep 600")).toBe(0);
  expect(await bootIdOf(sandbox)).not.toBe(bootId);
  expect(await sh(sandbox, "cat note")).toBe("kept");
});

test("one with a volume is frozen in the host's memory, and comes back with its files if it is killed there", async ({
  server,
  create,
}) => {
  await server.api("POST", "/volumes", { json: { name: "held", sizeMB: 16 } });
  const before = await server.committedMiB();
  const sandbox = await create({ volumeMounts: { "/data": "held" }, memoryMB: 256 });
  await sh(sandbox, "echo kept > note");
  await sandbox.pause();
  expect(await server.committedMiB()).toBe(before + 256);
  killRuntime(sandbox.sandboxId);

  await sandbox.connect();

  expect(await sh(sandbox, "cat note")).toBe("kept");
  expect(await eventsOf(server, sandbox, "sandbox.resumed")).toMatchObject([{ kept: "files" }]);
});

test("a persistent sandbox whose runtime is killed is stored, and wakes", async ({ server, create }) => {
  const sandbox = await create({ metadata: PERSISTENT });
  await sh(sandbox, "echo kept > note; sync note .");

  killRuntime(sandbox.sandboxId);

  await becomes(server, sandbox, "stored");
  expect(await sh(sandbox, "cat note")).toBe("kept");
  expect(await eventsOf(server, sandbox, "sandbox.paused")).toMatchObject([{ keeps: "files" }]);
});

test("a pause lets a request that it has overtaken be answered", async ({ server, sandbox, envd }) => {
  const body = new TransformStream();
  const writer = body.writable.getWriter();
  const headers = { "Content-Type": "application/octet-stream" };
  const upload = envd.http("POST", "/files?path=slow", { body: body.readable, headers });
  await writer.write(Buffer.from("first "));
  await expect.poll(() => sandbox.files.exists("slow")).toBe(true);

  const paused = sandbox.pause();
  await sleep(100);
  await writer.write(Buffer.from("second"));
  await writer.close();

  expect((await upload).status).toBe(200);
  await paused;
  expect(await conditionOf(server, sandbox)).toBe("frozen");
  await sandbox.connect();
  expect(await sandbox.files.read("slow")).toBe("first second");
});

test("an upload that never ends does not hold a pause off", async ({ sandbox, envd }) => {
  const body = new ReadableStream({ start: (stream) => stream.enqueue(Buffer.from("first")) });
  const [headers, client] = [{ "Content-Type": "application/octet-stream" }, new AbortController()];
  envd.http("POST", "/files?path=slow", { body, headers, signal: client.signal }).catch(() => undefined);
  await expect.poll(() => sandbox.files.exists("slow")).toBe(true);

  expect(await sandbox.pause().finally(() => client.abort())).toBe(true);
});

test("writes that race pauses of both kinds are all served, and all there", async ({ server, create }) => {
  const sandbox = await create(WAKES);
  const written = [];
  let isOver = false;
  const write = async (writer) => {
    for (let count = 0; !isOver; count++, await sleep(5)) {
      await sandbox.files.write(`raced/${writer}-${count}`, "whole");
      written.push(`${writer}-${count}`);
    }
  };
  const writers = Promise.all(["a", "b"].map(write));

  for (const mode of ["full", "filesystem", "full", "full", "filesystem", "full"] as const) {
    const count = written.length;
    await Promise.race([writers, until("another write", () => written.length > count + 2)]);
    await sandbox.pause({ mode });
  }
  isOver = true;
  await writers;

  const listed = await sandbox.files.list("raced");
  expect(listed.map(({ name, size }) => `${name} ${size}`).toSorted()).toEqual(
    written.map((name) => `${name} 5`).toSorted(),
  );
  expect((await eventsOf(server, sandbox, "sandbox.paused")).length).toBeGreaterThanOrEqual(5);
});

test("a kill that overtakes a pause or a resume leaves nothing", async ({ server, create }) => {
  const before = await server.committedMiB();
  const overtake = async (delayMs, prepare, change) => {
    const sandbox = await create();
    await prepare(sandbox);
    const [changed] = await Promise.allSettled([change(sandbox), sleep(delayMs).then(() => sandbox.kill())]);
    if (changed.status === "rejected") expect(changed.reason.message).toMatch(/not found/);
    return sandbox.sandboxId;
  };
  const [store, freeze] = [(sandbox) => sandbox.pause(FILES_ONLY), (sandbox) => sandbox.pause()];
  const ids = [];
  for (const delayMs of [1, 15]) {
    ids.push(await overtake(delayMs, () => undefined, store));
    ids.push(await overtake(delayMs, store, (sandbox) => sandbox.connect()));
    ids.push(await overtake(delayMs / 5, freeze, (sandbox) => sandbox.connect()));
  }

  for (const id of ids) await expect.poll(() => server.tracesOf(id)).toEqual(NO_TRACES);
  expect(await server.committedMiB()).toBe(before);
  expect(server.log()).not.toContain('"level":50');
});

test.concurrent("paused time counts against no timeout, the clock is right, and no output is lost", async ({
  create,
}) => {
  const sandbox = await create();
  const timeoutMs = scaled(5000);
  const script = `for n in $(seq 1 1000); do echo $n; [ -e stop ] && exit 7; sleep 0.02; done`;
  const ticker = await background(sandbox, script, { timeoutMs });
  const endless = await background(sandbox, "sleep 601", { timeoutMs });
  await until("some output", () => ticker.stdout.length > 4);
  await sandbox.setTimeout(timeoutMs);

  await sandbox.pause();
  await Promise.all([failureOf(ticker.wait()), failureOf(endless.wait())]);
  await sleep(timeoutMs + 500);
  await sandbox.connect();

  const asked = Date.now();
  const inside = Number(await sh(sandbox, "date +%s%3N; touch stop"));
  expect(inside).toSatisfy((time) => time >= asked - 1000 && time <= Date.now() + 1000);
  const rest = await resultOf((await sandbox.commands.connect(ticker.pid)).wait());
  expect(rest.exitCode).toBe(7);
  // A line that was on its way at the cut may come twice.
  const lines = [...new Set((ticker.stdout + rest.stdout).trim().split("\n").map(Number))];
  expect(lines).toEqual(lines.map((_line, index) => index + 1));
  await until("the other command's timeout", async () => (await countProcesses(sandbox, "sleep 601")) === 0);
});

test.concurrent.for([
  { mode: "full", condition: "frozen", processes: 1 },
  { mode: "filesystem", condition: "stored", processes: 0 },
] as const)(
  "a timeout leaves it $condition, with every write that was acknowledged",
  async ({ mode, condition, processes }, { server, create }) => {
    const sandbox = await create({ lifecycle: { onTimeout: { action: "pause", mode } } });
    await sh(sandbox, "sleep 600 &");
    let count = 0;

    await sandbox.setTimeout(1000);
    while (await sandbox.files.write(`written/${count}`, "whole").then(Boolean, () => false)) {
      count++;
      await sleep(20);
    }
    await sandbox.connect();

    const whole = (await sandbox.files.list(".", { depth: 2 })).filter(
      ({ size, type }) => type === "file" && size === 5,
    );
    expect(whole.map(({ name }) => name)).toEqual(
      expect.arrayContaining(Array.from({ length: count }, (_, index) => String(index))),
    );
    expect(await countProcesses(sandbox, "sleep 600")).toBe(processes);
    expect(await eventsOf(server, sandbox, "sandbox.paused")).toEqual([
      { keeps: condition === "frozen" ? "memory" : "files", reason: "timeout" },
    ]);
  },
);
