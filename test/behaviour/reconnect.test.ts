import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { CommandExitError, NotFoundError, Sandbox, TimeoutError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { seq } from "../support/data.ts";
import { scaled, until } from "../support/deadlines.ts";
import { endOf, frame, take, textOf } from "../support/envd.ts";
import { accessTokenOf } from "../support/fixtures.ts";
import { MiB } from "../support/host.ts";
import { startRelay } from "../support/relay.ts";
import { background, failureOf, resultOf, sh, waitFor } from "../support/shell.ts";

const replay = (envd, pid, offset) =>
  envd.stream(
    "process.Process/Connect",
    { process: { pid } },
    { headers: { "Glovebox-Replay-From": String(offset) } },
  );

test.for([
  { state: "still runs", ending: `touch printed; ${waitFor("finish")}`, running: 1 },
  { state: "has ended", ending: "touch printed", running: 0 },
])(
  "after a cut connection, a client gets what it missed from a command that $state",
  async ({ ending, running }, { server, sandbox, onTestFinished }) => {
    const relay = await startRelay(server.url);
    onTestFinished(() => relay.cut());
    const relayed = await Sandbox.connect(sandbox.sandboxId, { ...server.sdk, sandboxUrl: relay.url });
    const ticker = `seq 1 50; ${waitFor("go")}; seq 51 100; echo warning >&2; ${ending}; exit 7`;
    const first = await background(relayed, ticker);
    await expect.poll(() => first.stdout).toBe(seq(1, 50));

    relay.cut();
    expect(await failureOf(first.wait())).not.toBeInstanceOf(CommandExitError);
    await sh(sandbox, `touch go; ${waitFor("printed")}`);
    await expect.poll(() => sandbox.commands.list()).toHaveLength(running);
    const second = await sandbox.commands.connect(first.pid);
    await sandbox.files.write("finish", "");

    expect(await resultOf(second.wait())).toMatchObject({
      stdout: seq(51, 100),
      stderr: "warning\n",
      exitCode: 7,
    });
  },
);

test("a client that counts bytes loses and repeats nothing, however often it is cut off", async ({
  envd,
}) => {
  const ticker = "for i in $(seq 300); do echo $i; sleep 0.005; done; exit 7";
  const { pid, stream: first } = await envd.start(ticker);
  let stream = first;
  let received = "";
  let end;

  while (!end) {
    const messages = await take(stream, (soFar) => textOf(soFar).length >= 100);
    received += textOf(messages);
    end = endOf(messages);
    await stream.return();
    if (!end) stream = await replay(envd, pid, received.length);
  }

  expect(received).toBe(seq(1, 300));
  expect(end).toMatchObject({ exitCode: 7 });
});

test("output that was already delivered is replayed from any offset", async ({ envd }) => {
  const { pid, stream } = await envd.start("printf 0123456789");
  await take(stream);

  expect(textOf(await take(await replay(envd, pid, 0)))).toBe("0123456789");
  expect(textOf(await take(await replay(envd, pid, 7)))).toBe("789");
  expect(textOf(await take(await replay(envd, pid, 10)))).toBe("");
  expect((await take(await replay(envd, pid, "soon"))).at(-1).trailer.error.code).toBe("invalid_argument");
});

test("past 1 MiB the oldest output is dropped, and the client is told", async ({ sandbox, envd }) => {
  const all = seq(1, 500_000);
  const first = await background(
    sandbox,
    `${waitFor("go")}; seq 500000; touch printed; ${waitFor("finish")}`,
  );
  await first.disconnect();
  await sh(sandbox, `touch go; ${waitFor("printed")}`);
  await expect.poll(async () => Number((await envd.listed(first.pid)).droppedBytes)).toBeGreaterThan(MiB);

  const second = await sandbox.commands.connect(first.pid);
  await sandbox.files.write("finish", "");
  const { stdout, stderr } = await second.wait();

  expect(stdout.length / MiB).toBeCloseTo(1, 0);
  expect(all.endsWith(stdout)).toBe(true);
  expect(stderr).toMatch(/dropped/i);
});

test("what is left after a drop starts on a character boundary", async ({ envd }) => {
  const { pid, stream } = await envd.start(`python3 -c 'print("€" * 1000000, end="ab")'`);
  await take(stream);

  const kept = textOf(await take(await replay(envd, pid, 0)));

  expect(kept.length).toBeLessThan(1_000_000);
  expect(kept.replaceAll("€", "")).toBe("ab");
});

test("two readers both get what follows, and the exit code", async ({ sandbox }) => {
  const first = await background(sandbox, `${waitFor("go")}; seq 1000; exit 7`);
  const second = await sandbox.commands.connect(first.pid);

  await sandbox.files.write("go", "");

  expect(await resultOf(first.wait())).toMatchObject({ stdout: seq(1, 1000), exitCode: 7 });
  expect(await resultOf(second.wait())).toMatchObject({ stdout: seq(1, 1000), exitCode: 7 });
});

test("a timeout on connect ends the stream and not the command", async ({ sandbox }) => {
  const { pid } = await background(sandbox, "sleep 600");

  const reading = sandbox.commands.connect(pid, { timeoutMs: scaled(2000) }).then((reader) => reader.wait());

  await expect(reading).rejects.toThrow(TimeoutError);
  expect(await sh(sandbox, `kill -0 ${pid} && echo alive`)).toBe("alive");
});

test("connecting to an unknown pid is not found", async ({ sandbox }) => {
  await expect(sandbox.commands.connect(999_999)).rejects.toThrow(NotFoundError);
});

test("output that a client had not read when it went away is sent again", async ({ server, sandbox }) => {
  const { pid } = await background(sandbox, `${waitFor("go")}; echo unread; ${waitFor("finish")}`).then(
    async (handle) => (await handle.disconnect(), handle),
  );
  const request = httpRequest(`${server.url}/process.Process/Connect`, {
    method: "POST",
    headers: { "X-Access-Token": accessTokenOf(sandbox), "Content-Type": "application/connect+json" },
  });
  const [response] = await once(
    request.on("error", () => undefined).end(frame({ process: { pid } })),
    "response",
  );
  await sandbox.files.write("go", "");
  await until("the output to be sent", () => response.read()?.includes(btoa("unread\n")));

  // The kernel does this for a socket that is closed with data in it.
  response.socket.resetAndDestroy();
  await sh(sandbox, "true");
  const second = await sandbox.commands.connect(pid);
  await sandbox.files.write("finish", "");

  expect((await second.wait()).stdout).toBe("unread\n");
});

test("a long command's exit is kept, however many short ones ended while it ran", async ({ sandbox }) => {
  const long = await background(sandbox, `${waitFor("finish")}; echo done; exit 7`);
  await long.disconnect();
  for (let count = 0; count < 140; count++) await sh(sandbox, "true");
  await sandbox.files.write("finish", "");
  await expect.poll(() => sandbox.commands.list()).toEqual([]);

  const again = await sandbox.commands.connect(long.pid);

  expect(await resultOf(again.wait())).toMatchObject({ stdout: "done\n", exitCode: 7 });
});
