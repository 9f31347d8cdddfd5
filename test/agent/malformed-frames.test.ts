/** The agent, built with ASan and UBSan, against a host that has a bug. */
import { once } from "node:events";
import fc from "fast-check";
import { expect, test } from "vitest";
import { FieldWriter } from "../../src/guest/fields.ts";
import { FrameDecoder } from "../../src/guest/frames.ts";
import { Guest } from "../../src/guest/guest.ts";
import { Failure, FrameType, Operation } from "../../src/guest/protocol.ts";
import { frameBytes, u32 } from "../guest/mock-agent.ts";
import { bootContainer, outputOf } from "../lanes/lane.ts";
import { LENGTH } from "../support/seeds.ts";

const request = (operation) => new FieldWriter().u8(operation);
// Relative, so that a damaged request can harm only the user's home.
const fileRequest = (operation, path) => request(operation).string("user").string(path);
// The user's home stands in for a volume.
const volumeRequest = (operation, path) => request(operation).string("/home/user").string(path);
const withAttributes = (fields) => fields.u32(1000).u32(0xffff_ffff).u32(0o750);

function spawnRequest(flags, argv) {
  const launch = request(Operation.spawn).string("user").u8(flags).u32(80).u32(24).string(".");
  return request(Operation.spawn)
    .u8(flags)
    .u64(200)
    .string("{}")
    .bytes(launch.strings(argv).strings(["A=b"]).finish());
}

function validRequests(pid) {
  return [
    spawnRequest(1, ["/bin/cat"]),
    spawnRequest(2, ["/bin/echo", "hello"]),
    spawnRequest(0, ["/bin/yes"]),
    request(Operation.attach).u32(pid).u8(1).u64(3),
    request(Operation.listProcesses),
    request(Operation.input).u32(pid).u8(0).string("typed"),
    request(Operation.resize).u32(pid).u32(1).u32(1),
    request(Operation.diskUsage),
    request(Operation.accept),
    request(Operation.dial).u32(1),
    request(Operation.lookups),
    fileRequest(Operation.stat, "a/file"),
    fileRequest(Operation.listFolder, ".").u32(3),
    fileRequest(Operation.makeFolder, "a/b/c"),
    fileRequest(Operation.move, "a/b").string("d/e"),
    fileRequest(Operation.remove, "d"),
    fileRequest(Operation.read, "a/file").u64(1).u64(100),
    fileRequest(Operation.write, "a/file").string("key").string("value").string(""),
    fileRequest(Operation.watch, ".").u8(1).u8(1),
    volumeRequest(Operation.volumeStat, "v/file"),
    volumeRequest(Operation.volumeList, ".").u32(3),
    withAttributes(volumeRequest(Operation.volumeMakeFolder, "v/w/x").u8(1)),
    withAttributes(volumeRequest(Operation.volumeChange, "v/w")),
    volumeRequest(Operation.volumeRemove, "v/w"),
    volumeRequest(Operation.volumeRead, "v/file").u64(1).u64(100),
    withAttributes(volumeRequest(Operation.volumeWrite, "v/file").u8(1)),
  ].map((fields) => fields.finish());
}

function frames(pid) {
  const damaged = fc
    .tuple(
      fc.constantFrom(...validRequests(pid)),
      fc.constantFrom("none", "cut", "set"),
      fc.nat(),
      fc.constantFrom(0, 1, 0x7f, 0xff),
    )
    .map(([bytes, damage, position, value]) => {
      const at = position % bytes.length;
      if (damage === "cut") return bytes.subarray(0, at);
      return damage === "set" ? Buffer.from(bytes).fill(value, at, at + 1) : bytes;
    });
  const type = fc.oneof(
    { arbitrary: fc.integer({ min: FrameType.data, max: FrameType.close }), weight: 20 },
    fc.nat(255),
  );
  const followUps = fc.array(fc.tuple(type, fc.uint8Array({ maxLength: 16 })), { maxLength: 3 });
  return fc
    .array(fc.tuple(damaged, followUps), { minLength: 1, maxLength: 8 })
    .map((streams) =>
      streams.flatMap(([opening, rest], index) => [
        frameBytes(index + 1, FrameType.open, opening),
        ...rest.map(([kind, payload]) => frameBytes(index + 1, kind, Buffer.from(payload))),
      ]),
    );
}

/** Sends the frames, waits until a worker has served one more request, and returns the statuses that came. */
async function exchange(socket, toSend) {
  const LAST = 1000;
  const decoder = new FrameDecoder();
  const statuses = [];
  socket.on("data", (bytes) => {
    for (const { stream, type, payload } of decoder.push(bytes)) {
      if (type === FrameType.end) statuses.push(payload.readUInt32LE());
      if (stream === LAST) socket.destroy();
    }
  });
  const last = frameBytes(LAST, FrameType.open, fileRequest(Operation.stat, "/").finish());
  socket
    .on("error", () => undefined)
    .write(Buffer.concat([frameBytes(0, FrameType.hello, u32(1)), ...toSend, last]));
  await once(socket, "close").catch(() => undefined);
  return statuses;
}

test("damaged and misplaced frames never crash the agent or its workers", async () => {
  const { machine, guest } = await bootContainer();
  const cat = { argv: ["/bin/cat"], env: {}, user: "user", cwd: ".", stdin: true, description: "" };
  const { pid } = await guest.commands.start(cat, { wholeCharacters: false });
  const statuses = new Set();

  await fc.assert(
    fc.asyncProperty(frames(pid), async (toSend) => {
      for (const status of await exchange(await machine.dial(), toSend)) statuses.add(status);
    }),
    { seed: 49983, numRuns: 150 * LENGTH, endOnFailure: true },
  );

  expect([...statuses]).toEqual(expect.arrayContaining([0, Failure.unknownUser]));
  expect(statuses).not.toContain(Failure.workerDied);
  const fresh = new Guest(await machine.dial(), () => undefined);
  expect(await outputOf(fresh, "grep -q __asan_report_load8 /dev/glovebox-agent && echo sanitized")).toBe(
    "sanitized\n",
  );
  // Few of the damaged uploads get to their end.
  const volume = fresh.volumeAt("/home/user");
  expect(await volume.write("whole/file", [Buffer.alloc(100_000)], { force: false })).toMatchObject({
    size: 100_000,
  });
});
