/** The matcher against a model that shares no code with it: labels as arrays, and addresses as strings of bits. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { parseAddress, parseName } from "../../src/gate/names.ts";
import { Policy } from "../../src/gate/policy.ts";
import { parseRule } from "../../src/gate/rule.ts";
import { LENGTH } from "../support/seeds.ts";

const SETTINGS = { seed: 443, numRuns: 1500 * LENGTH };
/** Rules name ports up to one less, so this one stands for all the rest. */
const LAST_PORT = 7;

// Few choices, so that rules and destinations often meet or nearly do.
const labels = fc
  .array(fc.constantFrom("a", "xa", "b"), { maxLength: 3 })
  .map((leading) => [...leading, "test"]);
const bytes = fc
  .constantFrom(4, 16)
  .chain((size) =>
    fc
      .tuple(...Array.from({ length: 2 }, () => fc.constantFrom(1, 129, 255)))
      .map(([first, last]) => [first, ...Array(size - 2).fill(7), last]),
  );
const port = fc.integer({ min: 1, max: LAST_PORT });
const rulePort = fc.integer({ min: 1, max: LAST_PORT - 1 });

const hosts = fc.oneof(
  fc.record({ all: fc.constantFrom("*", "0.0.0.0/0") }),
  fc.record({ exact: labels, isShouted: fc.boolean() }),
  fc.record({ under: labels, isShouted: fc.boolean() }),
  bytes.chain((base) =>
    fc.record({
      base: fc.constant(base),
      prefix: fc.constantFrom(1, 8, base.length * 8 - 7, base.length * 8),
      isMapped: fc.boolean(),
    }),
  ),
);
const rule = fc.record({
  hosts,
  ports: fc.option(fc.tuple(rulePort, rulePort).map((pair) => pair.toSorted((a, b) => a - b))),
});
const ruleSets = fc.array(
  fc.record({ allow: fc.array(rule, { maxLength: 4 }), deny: fc.array(rule, { maxLength: 4 }) }),
  { maxLength: 3 },
);
const destination = fc.record({
  name: fc.option(labels),
  address: fc.option(bytes),
  port,
  isVouched: fc.boolean(),
});

function addressText(octets) {
  return octets.length === 4
    ? octets.join(".")
    : Buffer.from(octets).toString("hex").match(/..../g).join(":");
}

function ruleText({ hosts: { all, exact, under, isShouted, base, prefix, isMapped }, ports }) {
  const name = exact?.join(".") ?? (under && `*.${under.join(".")}`);
  const range =
    base &&
    (isMapped && base.length === 4
      ? `::ffff:${addressText(base)}/${prefix + 96}`
      : `${addressText(base)}/${prefix}`);
  const host = all ?? range ?? (isShouted ? `${name.toUpperCase()}.` : name);
  return ports ? `${host.includes(":") ? `[${host}]` : host}:${ports.join("-")}` : host;
}

const bitsOf = (octets) => octets.map((octet) => octet.toString(2).padStart(8, "0")).join("");

function modelCovers({ hosts: { all, exact, under, base, prefix }, ports }, name, address, at) {
  if (ports && (at < ports[0] || at > ports[1])) return false;
  if (exact) return String(name) === String(exact);
  if (under) return name?.length > under.length && String(name.slice(-under.length)) === String(under);
  if (base)
    return address?.length === base.length && bitsOf(address).startsWith(bitsOf(base).slice(0, prefix));
  return Boolean(all);
}

function modelAllows(sets, { name, address, port: at, isVouched }) {
  return sets.every(
    ({ allow, deny }) =>
      allow.some((each) => modelCovers(each, isVouched ? name : null, address, at)) ||
      !deny.some((each) => modelCovers(each, name, address, at)),
  );
}

function policyOf(sets) {
  return new Policy(
    sets.map(({ allow, deny }) => ({
      owner: "policy",
      allow: allow.map(ruleText),
      deny: deny.map(ruleText),
    })),
  );
}

function judge(sets, { name, address, ...rest }) {
  return policyOf(sets).judge({
    ...rest,
    name: name?.join("."),
    address: address ? parseAddress(addressText(address)) : undefined,
  });
}

test("every verdict is the model's, and a refusal quotes a rule that denies", () => {
  const seen = { true: 0, false: 0 };
  fc.assert(
    fc.property(ruleSets, destination, (sets, place) => {
      const { isAllowed, rule: quoted } = judge(sets, place);
      seen[isAllowed]++;
      expect(isAllowed).toBe(modelAllows(sets, place));
      const denying = sets
        .flatMap(({ deny }) => deny)
        .filter((each) => modelCovers(each, place.name, place.address, place.port));
      if (!isAllowed) expect(denying.map(ruleText)).toContain(quoted);
    }),
    SETTINGS,
  );
  expect(Math.min(seen.true, seen.false)).toBeGreaterThan(300);
});

test("a name may be resolved exactly when some port of it is allowed", () => {
  fc.assert(
    fc.property(ruleSets, labels, (sets, name) => {
      const ports = Array.from({ length: LAST_PORT }, (_, index) => index + 1);
      const isOpen = ports.some((at) => modelAllows(sets, { name, port: at, isVouched: true }));
      expect(policyOf(sets).mayResolve(name.join("."))).toBe(isOpen);
    }),
    SETTINGS,
  );
});

test("a name that a proxy will resolve is allowed only if it would be at every address", () => {
  fc.assert(
    fc.property(ruleSets, labels, bytes, port, (sets, name, address, at) => {
      const hidden = policyOf(sets).judge({
        name: name.join("."),
        address: "hidden",
        port: at,
        isVouched: true,
      });
      expect(!hidden.isAllowed || modelAllows(sets, { name, address, port: at, isVouched: true })).toBe(true);
    }),
    SETTINGS,
  );
});

test("any text is a rule, or is refused with itself quoted", () => {
  const pieces = fc.constantFrom(
    "*",
    ".",
    ":",
    "/",
    "[",
    "]",
    "-",
    "::",
    "%",
    " ",
    "a",
    "é",
    "0",
    "1",
    "255",
    "ffff",
    "1.2.3.4",
  );
  fc.assert(
    fc.property(fc.array(pieces, { maxLength: 8 }), (parts) => {
      const text = parts.join("");
      try {
        expect(parseRule(text).text).toBe(text.trim());
      } catch (error) {
        expect(error).toMatchObject({
          code: "invalid_argument",
          message: expect.stringContaining(JSON.stringify(text)),
        });
      }
    }),
    SETTINGS,
  );
});

test.for([
  "0x7f.1",
  "2130706433",
  "127.1",
  "010.0.0.1",
  "a.*.test",
  "*a.test",
  "a..test",
  "a.test:0",
  "1.2.3.4/33",
  "fe80::1%lo",
])("%s is no rule", (text) => expect(() => parseRule(text)).toThrow(JSON.stringify(text)));

test("an international name is the same as its ASCII form", () => {
  expect(parseRule("*.Bücher.test")).toMatchObject({ suffix: ".xn--bcher-kva.test" });
  // The Kelvin sign would become "k" in lower case.
  expect(parseName("\u212Aey.test")).toBeUndefined();
});

test("every address and range that a database may hold in denyOut is a rule", () => {
  const Stored = z.union([z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6()]);
  const address = fc.oneof(
    fc.ipV4(),
    fc.ipV6(),
    fc.ipV4().map((four) => `::ffff:${four}`),
  );
  fc.assert(
    fc.property(address, fc.option(fc.nat(128)), (base, prefix) => {
      const text = prefix === null ? base : `${base}/${prefix}`;
      fc.pre(Stored.safeParse(text).success);
      expect(["range", "all"]).toContain(parseRule(text).kind);
    }),
    SETTINGS,
  );
});
