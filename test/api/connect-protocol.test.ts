import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { endOf, frame, take, textOf } from "../support/envd.ts";
import { MiB } from "../support/host.ts";
import { sh } from "../support/shell.ts";

const START = "process.Process/Start";
const base64 = (text) => Buffer.from(text).toString("base64");
const everySecond = { headers: { "Keepalive-Ping-Interval": "1" } };

test("a command's stream is start, data, end and an empty trailer", async ({ envd }) => {
  const messages = await take(await envd.stream(START, { process: { cmd: "/bin/echo", args: ["hi"] } }));

  expect(messages).toMatchObject([
    { event: { start: { pid: expect.any(Number) } } },
    { event: { data: { stdout: base64("hi\n") } } },
    { event: { end: { exited: true, status: "exit status 0" } } },
    { trailer: {} },
  ]);
  expect(endOf(messages)).not.toHaveProperty("error");
  expect(messages.at(-1)).toEqual({ trailer: {} });
});

test("quiet streams send keepalives", async ({ envd }) => {
  const { pid, stream: started } = await envd.start("sleep 600", {}, everySecond);
  const connected = await envd.stream("process.Process/Connect", { process: { pid } }, everySecond);
  const watching = await envd.stream("filesystem.Filesystem/WatchDir", { path: "/tmp" }, everySecond);
  const firstTwo = (stream) => take(stream, ({ length }) => length === 2);
  const keepalive = { event: { keepalive: {} } };

  expect(await firstTwo(started)).toEqual([keepalive, keepalive]);
  expect(await firstTwo(connected)).toEqual([{ event: { start: { pid } } }, keepalive]);
  expect(await firstTwo(watching)).toEqual([{ start: {} }, { keepalive: {} }]);
});

test("a tag selects a process wherever a pid does", async ({ envd }) => {
  const process = { tag: "echoer" };
  const { pid, stream } = await envd.start("cat; sleep 600", { tag: "echoer" });
  expect(await envd.listed(pid)).toMatchObject({ tag: "echoer" });
  const second = await envd.stream("process.Process/Connect", { process });
  expect((await second.next()).value).toEqual({ event: { start: { pid } } });

  await envd.call("process.Process/SendInput", { process, input: { stdin: base64("hello") } });
  expect(await envd.call("process.Process/CloseStdin", { process })).toMatchObject({ status: 200, body: {} });
  expect(textOf(await take(stream, (messages) => textOf(messages) !== ""))).toBe("hello");
  await envd.call("process.Process/SendSignal", { process, signal: "SIGNAL_SIGKILL" });

  expect(endOf(await take(second))).toMatchObject({ exitCode: -1, status: "signal: killed" });
  expect(await envd.call("process.Process/CloseStdin", { process: { tag: "other" } })).toMatchObject({
    status: 404,
    body: { code: "not_found" },
  });
});

test("StreamInput takes frames however they are split, and answers with one empty message", async ({
  envd,
}) => {
  const { pid, stream } = await envd.start("head -c 6");
  const frames = Buffer.concat(
    [
      { start: { process: { pid } } },
      { data: { input: { stdin: base64("one") } } },
      { keepalive: {} },
      { data: { input: { stdin: base64("two") } } },
    ].map(frame),
  );
  const body = ReadableStream.from([...frames].map((byte) => Uint8Array.of(byte)));

  const reply = await take(await envd.stream("process.Process/StreamInput", {}, { body }));

  expect(reply).toEqual([{}, { trailer: {} }]);
  expect(textOf(await take(stream))).toBe("onetwo");
});

test("a malformed unary call is invalid_argument", async ({ envd }) => {
  const headers = { "Content-Type": "application/json" };
  const replies = [
    await envd.http("POST", "/filesystem.Filesystem/Stat", { body: "{", headers }),
    await envd.call("filesystem.Filesystem/Stat", { path: 7 }),
    await envd.call("filesystem.Filesystem/ListDir", { path: "/", depth: -1 }),
    await envd.call("process.Process/SendSignal", { process: {}, signal: "SIGNAL_SIGKILL" }),
    await envd.call("process.Process/SendSignal", { process: { pid: -1 }, signal: "SIGNAL_SIGKILL" }),
    await envd.call("process.Process/SendSignal", { process: { pid: 2 }, signal: "SIGNAL_NONSENSE" }),
  ];

  expect(replies).toMatchObject(replies.map(() => ({ status: 400, body: { code: "invalid_argument" } })));
});

test.for([
  { fault: "nothing", body: Buffer.alloc(0) },
  { fault: "half a frame", body: frame({ process: { cmd: "true" } }).subarray(0, 9) },
  { fault: "a frame that is not JSON", body: Buffer.from([0, 0, 0, 0, 1, 0x7b]) },
  { fault: "no process", body: frame({}) },
  { fault: "arguments of the wrong type", body: frame({ process: { cmd: "true", args: [1] } }) },
])("a stream that sends $fault ends with invalid_argument", async ({ body }, { envd }) => {
  expect(await take(await envd.stream(START, {}, { body }))).toMatchObject([
    { trailer: { error: { code: "invalid_argument" } } },
  ]);
});

test("oversized messages are refused, and the sandbox runs on", async ({ sandbox, envd }) => {
  const { pid } = await envd.start("cat > received");
  const tooBig = { process: { pid }, input: { stdin: base64("x".repeat(17 * MiB)) } };
  const claimsGigabytes = Buffer.from([0, 0xff, 0xff, 0xff, 0xff, 0x7b]);
  const tooLarge = { message: expect.stringMatching(/MiB|large/) };

  const unary = await envd.call("process.Process/SendInput", tooBig);
  const streamed = await take(await envd.stream(START, {}, { body: claimsGigabytes }));

  expect(unary).toMatchObject({ status: expect.toBeOneOf([400, 413, 429]), body: tooLarge });
  expect(streamed).toMatchObject([{ trailer: { error: tooLarge } }]);
  expect(await sh(sandbox, "cat received; echo alive")).toBe("alive");
});

test("an unknown method and a binary encoding are refused", async ({ envd }) => {
  const binary = { body: Buffer.alloc(0), headers: { "Content-Type": "application/proto" } };

  expect((await envd.call("process.Process/Teleport")).status).toBeOneOf([404, 501]);
  expect(await envd.http("POST", "/process.Process/List", binary)).toMatchObject({
    status: expect.toBeOneOf([400, 415]),
    body: { message: expect.stringMatching(/json/i) },
  });
});

test("a browser's preflight is allowed", async ({ server }) => {
  const { status, headers } = await server.api("OPTIONS", `/${START}`, {
    headers: {
      "X-API-Key": undefined,
      Origin: "https://app.example.test",
      "Access-Control-Request-Method": "POST",
      "Access-Control-Request-Headers": "e2b-sandbox-id,x-access-token",
    },
  });

  expect(status).toBeOneOf([200, 204]);
  expect(headers.get("Access-Control-Allow-Origin")).toBeOneOf(["*", "https://app.example.test"]);
  expect(headers.get("Access-Control-Allow-Headers")).toMatch(/\*|x-access-token/i);
});
