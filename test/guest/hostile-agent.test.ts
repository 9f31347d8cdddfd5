/** The host's end of the channel, against an agent that lies. */
import { Duplex, duplexPair } from "node:stream";
import { setImmediate as tick } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { GloveboxError } from "../../src/errors.ts";
import { ChannelClosedError } from "../../src/guest/channel.ts";
import { FieldWriter } from "../../src/guest/fields.ts";
import { Guest } from "../../src/guest/guest.ts";
import { FrameType, MAX_COMMANDS, ProtocolError } from "../../src/guest/protocol.ts";
import { frameBytes, playAgent, u32 } from "./mock-agent.ts";

const CALLER = { user: "user" };
const { data, credit, end, open } = FrameType;

function guestOf(answer) {
  const [hostSide, agentSide] = duplexPair();
  playAgent(agentSide, answer);
  const { promise: lost, resolve } = deferred();
  return { guest: new Guest(hostSide, resolve), lost };
}

function deferred() {
  let resolve;
  const promise = new Promise((settle) => (resolve = settle));
  return { promise, resolve };
}

async function drain(generator) {
  while (!(await generator.next()).done);
}

const repeat = (count, bytes) => Buffer.concat(Array.from({ length: count }, () => bytes));
const stat = (guest) => guest.files.stat(CALLER, "a");
const volumeOf = (guest) => guest.volumeAt("/volume");

test.for([
  ["an oversized frame", stat, () => Buffer.alloc(9, 0xff), /claims/],
  ["a frame for another stream", stat, (id) => frameBytes(id + 1, end, u32(0)), /not open/],
  ["a stream of its own", stat, (id) => frameBytes(id, open), /type 2/],
  ["two ends", stat, (id) => repeat(2, frameBytes(id, end, u32(2))), /not open/],
  ["an end with no status", stat, (id) => frameBytes(id, end), /ends early/],
  ["a result that is cut short", stat, (id) => frameBytes(id, end, u32(0)), /ends early/],
  ["data where a result is due", stat, (id) => frameBytes(id, data, u32(0)), /none was due/],
  ["credit that was not spent", stat, (id) => frameBytes(id, credit, u32(1)), /credit/],
  [
    "endless empty frames",
    (guest) => guest.files.read(CALLER, "a"),
    (id) => Buffer.concat([frameBytes(id, data, Buffer.alloc(8)), repeat(20_000, frameBytes(id, data))]),
    /without credit/,
  ],
  [
    "a path in a volume that Linux could not have",
    (guest) => volumeOf(guest).stat("a"),
    (id) => frameBytes(id, end, new FieldWriter().u32(0).string("n".repeat(5000)).finish()),
    /path is too long/,
  ],
  [
    "an endless list of commands",
    (guest) => guest.commands.list(),
    (id) => repeat(MAX_COMMANDS + 1, frameBytes(id, data, Buffer.alloc(12))),
    /too long/,
  ],
])("%s closes the channel", async ([, ask, answer, reason]) => {
  const { guest, lost } = guestOf(answer);
  await ask(guest).catch(() => undefined);

  expect(await lost).toMatchObject({ name: "ProtocolError", message: expect.stringMatching(reason) });
  await expect(guest.diskUsedBytes()).rejects.toThrow(ChannelClosedError);
});

test("an agent of another version is refused", async () => {
  const [hostSide, agentSide] = duplexPair();
  const { promise: lost, resolve } = deferred();
  const guest = new Guest(hostSide, resolve);
  await tick();
  agentSide.write(frameBytes(0, FrameType.hello, Buffer.concat([u32(99), agentSide.read().subarray(13)])));

  expect(await guest.greeted).toBe(false);
  expect((await lost).message).toContain("version 99");
});

test("an agent that sends and never reads cannot make credit pile up in the host", async () => {
  const written = [];
  const socket = new Duplex({
    writableHighWaterMark: 1,
    read() {},
    writev: (chunks) => void written.push(...chunks),
  });
  const { promise: lost, resolve } = deferred();
  const guest = new Guest(socket, resolve);
  await tick();
  socket.push(frameBytes(0, FrameType.hello, written[1].chunk));
  const attaching = guest.commands.attach(1, undefined, { wholeCharacters: false });
  socket.push(frameBytes(1, data, new FieldWriter().u8(4).u64(0).u32(1).u8(0).finish()));
  const reading = drain((await attaching).events).catch((error) => error);

  const unread = socket.writableLength;
  for (let offset = 0; offset < 1_000_000 && !socket.destroyed; offset += 1000) {
    expect(socket.writableLength).toBe(unread);
    socket.push(
      frameBytes(1, data, Buffer.concat([new FieldWriter().u8(1).u64(offset).finish(), Buffer.alloc(1000)])),
    );
    await tick();
  }
  expect(socket.destroyed).toBe(true);
  expect(await lost).toBeInstanceOf(ProtocolError);
  expect(await reading).toBeInstanceOf(ChannelClosedError);
});

test("whatever the agent answers, a request ends in a value or in one of our own errors", async () => {
  const requests = [
    stat,
    (guest) => volumeOf(guest).stat("a"),
    (guest) => drain(volumeOf(guest).list("a", 1)),
    (guest) => volumeOf(guest).write("a", [Buffer.from("bytes")], { force: true }),
    (guest) => guest.diskUsedBytes(),
    (guest) => guest.commands.list(),
    (guest) => drain(guest.files.list(CALLER, "a", 1)),
    async (guest) => drain((await guest.files.read(CALLER, "a")).chunks),
    async (guest) => drain(await guest.files.watch(CALLER, "a", { recursive: true, withEntries: true })),
    async (guest) => drain((await guest.commands.attach(1, undefined, { wholeCharacters: true })).events),
  ];
  const byte = fc.oneof({ arbitrary: fc.constant(0), weight: 4 }, fc.nat(5), fc.nat(255));
  const payload = fc.array(byte, { maxLength: 60, size: "max" }).map((array) => Buffer.from(array));
  const seen = new Set();

  await fc.assert(
    fc.asyncProperty(
      fc.constantFrom(...requests),
      fc.array(payload, { maxLength: 3 }),
      payload,
      async (ask, all, last) => {
        const { guest } = guestOf((id) =>
          Buffer.concat([...all.map((each) => frameBytes(id, data, each)), frameBytes(id, end, last)]),
        );
        seen.add(
          await ask(guest).then(
            () => "value",
            (error) => error.constructor,
          ),
        );
      },
    ),
    { seed: 49983, numRuns: 1500 },
  );
  expect(seen).toEqual(new Set(["value", GloveboxError, ProtocolError, ChannelClosedError]));
});
