/** Fuzzes what the gate parses of a sandbox's bytes: openings, TLS hellos and DNS queries. */
import { once } from "node:events";
import { duplexPair } from "node:stream";
import { connect } from "node:tls";
import packet from "dns-packet";
import fc from "fast-check";
import { expect, test } from "vitest";
import { AddressBook } from "../../src/gate/address-book.ts";
import { answerQuery } from "../../src/gate/dns.ts";
import { lateOpeningGuard } from "../../src/gate/first-words.ts";
import { parseAddress, parseName } from "../../src/gate/names.ts";
import { MAX_OPENING_BYTES, readOpening } from "../../src/gate/opening.ts";

const SETTINGS = { seed: 53, numRuns: 3000 };

async function realHello(options) {
  const [near, far] = duplexPair();
  const client = connect({ socket: near, ...options }).on("error", () => undefined);
  const [bytes] = await once(far, "data");
  client.destroy();
  return Buffer.from(bytes);
}

const HELLO = await realHello({ servername: "Allowed.Test", ALPNProtocols: ["h2", "http/1.1"] });
const REQUEST = Buffer.from("POST /a HTTP/1.1\r\nAccept: */*\r\nHost: Allowed.Test.:8080\r\n\r\n");
const LONG = "A".repeat(MAX_OPENING_BYTES);
const LONG_REQUESTS = [`GET /${LONG}`, `${LONG} /`].map((start) => Buffer.from(`${start} HTTP/1.1\r\n\r\n`));

function damaged(...samples) {
  const edit = fc.tuple(fc.nat(), fc.oneof(fc.constantFrom(0, 1, 0xc0, 0xff), fc.nat(255)));
  return fc
    .tuple(fc.constantFrom(...samples), fc.array(edit, { maxLength: 3 }), fc.option(fc.nat(), { freq: 2 }))
    .map(([sample, edits, cut]) => {
      const bytes = Buffer.from(sample);
      for (const [at, value] of edits) bytes[at % bytes.length] = value;
      return cut === null ? bytes : bytes.subarray(0, cut % bytes.length);
    });
}

/** The same hello, in records that end at these offsets. */
function inRecords(hello, cuts) {
  const body = hello.subarray(5);
  const ends = [...new Set([...cuts.map((cut) => 1 + (cut % body.length)), body.length])].toSorted(
    (a, b) => a - b,
  );
  return Buffer.concat(
    ends.flatMap((end, index) => {
      const fragment = body.subarray(ends[index - 1] ?? 0, end);
      return [Buffer.of(22, 3, 1, fragment.length >> 8, fragment.length & 0xff), fragment];
    }),
  );
}

test("a hello gives its name however it is cut into records, and nothing until it is whole", () => {
  fc.assert(
    fc.property(fc.array(fc.nat(), { maxLength: 60 }), fc.nat(), (cuts, stop) => {
      const bytes = inRecords(HELLO, cuts);
      expect(readOpening(bytes)).toEqual({
        kind: "tls",
        name: "allowed.test",
        protocols: ["h2", "http/1.1"],
        isReadable: true,
      });
      expect(readOpening(bytes.subarray(0, stop % bytes.length))).toBeTypeOf("string");
    }),
    SETTINGS,
  );
});

test("a hello with no name is readable, and one whose name is no name is not", async () => {
  expect(readOpening(await realHello({}))).toMatchObject({ name: undefined, isReadable: true });
  expect(readOpening(await realHello({ servername: "denied.test allowed.test" }))).toMatchObject({
    name: undefined,
    isReadable: false,
  });
});

test("damaged openings never throw, and give only clean names", () => {
  const kinds = new Set();
  fc.assert(
    fc.property(
      fc.oneof(
        damaged(HELLO, REQUEST),
        fc.uint8Array().map((bytes) => Buffer.from(bytes)),
      ),
      (bytes) => {
        const reading = readOpening(bytes);
        kinds.add(reading.kind ?? reading);
        if (reading.name !== undefined) expect(parseName(reading.name)).toBe(reading.name);
      },
    ),
    SETTINGS,
  );
  expect([...kinds]).toEqual(expect.arrayContaining(["tls", "http", "other", "begun", "unclear"]));
});

test.for([
  ["\r\n\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n", "http"],
  ["get\t/\thttp/1.1\nhost:a.test\n\n", "http"],
  ["SSH-X / HTTP/1.1\r\nHost: a.test\r\n\r\n", "http"],
  ["G!T / HTTP/1.1\r\nHost: a.test\r\n\r\n", "http"],
  [`${"A".repeat(200)} / HTTP/1.1\r\nHost: a.test\r\n\r\n`, "http"],
  ["SSH-2.0-x / HTTP/1.1\r\nHost: a.test\r\n\r\n", "http"],
  ["PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "h2c"],
  ["SSH-2.0-OpenSSH_10.0\r\n", "ssh"],
  ["*1\r\n$4\r\nPING\r\n", "other"],
  ["\0\0\0\x08\x04\xd2\x16\x2f", "other"],
])("opening %# is read as a lenient server would", ([text, kind]) => {
  expect(readOpening(Buffer.from(text, "latin1"))).toMatchObject({ kind });
});

test("a request, or a hello for another name, that trickles in late is never let through whole", async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.constantFrom(HELLO, REQUEST, ...LONG_REQUESTS),
      fc.integer({ min: 1, max: 30 }),
      async (bytes, size) => {
        const step = bytes.length > MAX_OPENING_BYTES ? size * 1000 : size;
        const guard = lateOpeningGuard(8080, () => false);
        let passed = 0;
        guard.on("data", (chunk) => (passed += chunk.length));
        const failed = once(guard, "error");
        for (let at = 0; at < bytes.length; at += step) guard.write(bytes.subarray(at, at + step));
        await failed;
        expect(passed).toBeLessThanOrEqual(bytes === HELLO ? 5 : bytes.indexOf("\n"));
      },
    ),
    { ...SETTINGS, numRuns: 100 },
  );
});

test("no query, however damaged, takes anything but an allowed name to the resolver", async () => {
  const asked = new Set();
  const codes = new Set();
  const resolver = {
    resolve: async (name) => (
      asked.add(name),
      { addresses: [parseAddress("11.0.0.1")], exists: true, expiresAt: 0 }
    ),
    records: async (name) => (asked.add(name), []),
  };
  const lookup = {
    book: new AddressBook(),
    fence: { mayShow: () => true },
    resolver,
    admit: (name) => (name === "allowed.test" ? "allowed" : "refused"),
    onRefused: () => undefined,
  };
  const queries = ["A", "AAAA", "TXT"].flatMap((type) =>
    ["Allowed.Test", "data.allowed.test"].map((name) =>
      packet.encode({
        id: 7,
        questions: [{ name, type }],
        additionals: [{ type: "OPT", name: ".", udpPayloadSize: 1232 }],
      }),
    ),
  );

  await fc.assert(
    fc.asyncProperty(damaged(...queries), async (query) => {
      const reply = await answerQuery(query, lookup);
      if (!reply) return;
      expect(reply.length).toBeLessThanOrEqual(512);
      expect(reply.readUInt16BE()).toBe(query.readUInt16BE());
      codes.add(reply[3] & 0xf);
    }),
    SETTINGS,
  );
  expect([...asked]).toEqual(["allowed.test"]);
  expect([...codes]).toEqual(expect.arrayContaining([0, 1, 3, 4]));
});

test("a stand-in means one name, and the book stays bounded", () => {
  const book = new AddressBook();
  const given = Array.from({ length: 5000 }, (_, index) => [
    `n${index}.test`,
    book.standInFor(`n${index}.test`).address,
  ]);

  const remembered = given.filter(([name, address]) => String(book.namesAt(address)) === name);
  expect(remembered).toEqual(given.slice(-2048));
});

test("a hello in very many records is not read", () => {
  const cuts = Array.from({ length: 100 }, (_, index) => index);

  expect(readOpening(inRecords(HELLO, cuts))).toMatchObject({ isReadable: false });
});
