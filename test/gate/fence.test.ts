/** Address rules, on the function alone: nothing here opens a socket. */
import { expect, test } from "vitest";
import { Fence } from "../../src/gate/fence.ts";
import { parseAddress } from "../../src/gate/names.ts";

const API_PORT = 4280;

function isOpen(text, port = 443, allowPrivate = []) {
  const fence = new Fence({ allowPrivate, mirrors: [], ownPorts: new Set([API_PORT]) });
  return fence.judge(parseAddress(text), port) === undefined;
}

const CLOSED_IPV4 =
  `0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.1 168.63.129.16 169.254.169.254
  172.16.0.1 172.31.255.255 192.0.0.192 192.168.0.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255`.split(
    /\s+/,
  );
/** The last five hold 127.0.0.1 or 10.0.0.1: compatible, translated, NAT64, 6to4 and Teredo. */
const CLOSED_IPV6 = `:: ::1 fe80::1 fec0::1 fc00::1 fd00:ec2::254 ff02::1 64:ff9b:1::1
  ::7f00:1 ::ffff:0:7f00:1 64:ff9b::a00:1 2002:a00:1::1 2001:0:a00:1::1`.split(/\s+/);

test("all that is not public is closed, in its mapped form too", () => {
  const addresses = [...CLOSED_IPV4, ...CLOSED_IPV4.map((text) => `::ffff:${text}`), ...CLOSED_IPV6];

  expect(addresses.filter((text) => isOpen(text))).toEqual([]);
});

test("the neighbours of closed ranges are open", () => {
  const addresses = [
    "9.255.255.255",
    "11.0.0.0",
    "100.128.0.0",
    "172.32.0.0",
    "::ffff:11.0.0.1",
    "2a00:11::1",
  ];

  expect(addresses.filter((text) => !isOpen(text))).toEqual([]);
});

test("the operator opens only the addresses and ports that are listed", () => {
  const listed = ["10.1.0.0/16:5432"];

  expect([
    isOpen("10.1.2.3", 5432, listed),
    isOpen("10.1.2.3", 22, listed),
    isOpen("10.2.0.1", 5432, listed),
  ]).toEqual([true, false, false]);
});

test.for(["127.0.0.1", "127.9.9.9", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1"])(
  "nothing opens the API at %s",
  (text) => {
    expect([isOpen(text, API_PORT, ["*"]), isOpen(text, API_PORT + 1, ["*"])]).toEqual([false, true]);
  },
);

test("an address that turns out to be the host's own leads to no API, though its range is open", () => {
  const fence = new Fence({ allowPrivate: ["172.16.0.0/12"], mirrors: [], ownPorts: new Set([API_PORT]) });
  const judgeAsOwn = (port) => fence.judge(parseAddress("172.31.7.1"), port, undefined, true);

  expect([judgeAsOwn(API_PORT)?.isAllowed, judgeAsOwn(API_PORT + 1)]).toEqual([false, undefined]);
});
