/** Properties of cutting, editing and narrowing, and a template whose build does not end. */
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { InMemoryTransport } from "@modelcontextprotocol/server";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { ApiClient } from "../../src/client/api.ts";
import { parseAddress } from "../../src/gate/names.ts";
import { coversAddress, coversName, coversPort, parseRule } from "../../src/gate/rule.ts";
import { covers } from "../../src/mcp/bounds.ts";
import { applyEdit } from "../../src/mcp/edit.ts";
import { KEPT_BYTES, Output, SHOWN_BYTES } from "../../src/mcp/output.ts";
import { createServer } from "../../src/mcp/server.ts";
import { sample } from "../support/seeds.ts";
import { connect } from "./client.ts";

const textOf = (units: string[], minLength: number, maxLength: number) =>
  fc.string({ unit: fc.constantFrom(...units), minLength, maxLength });

test("an excerpt is the true start and end, in whole characters, and counts what is between", async () => {
  const sizes = [2 * SHOWN_BYTES + 1, 100_000, 3 * KEPT_BYTES, 3 * KEPT_BYTES + 1, 5.5 * KEPT_BYTES];
  const cases = fc.tuple(
    textOf(["a", "é", "€", "😀"], 1, 9),
    fc.constantFrom(...sizes),
    fc.integer({ min: 999, max: 4e6 }),
  );
  for (const [unit, size, step] of sample(cases, 40)) {
    const whole = `<${unit.repeat(Math.ceil(size / Buffer.byteLength(unit)))}>`;
    const [bytes, output] = [Buffer.from(whole), new Output()];
    for (let at = 0; at < bytes.length; at += step) output.write(bytes.subarray(at, at + step));

    const [head, notice, tail] = (await output.excerpt(() => "")).split("\n");

    const cut = Number(/[\d,]+/.exec(notice!)![0].replaceAll(",", ""));
    expect([whole.startsWith(head!), whole.endsWith(tail!)]).toEqual([true, true]);
    expect(Buffer.byteLength(head! + tail!) + cut).toBe(bytes.length);
    expect(Buffer.byteLength(head! + tail!)).toBeLessThan(2 * SHOWN_BYTES + 4);
  }
});

test("an edit of a file with any line endings changes only what it matches", () => {
  const around = textOf(["a", " ", "😀", "\n", "\r\n", "\uFEFF"], 0, 12);
  const cases = fc.tuple(around, textOf(["b", "\n", "\r\n"], 0, 5), around);
  for (const [left, inner, right] of sample(cases, 300)) {
    const edit = { before: `<${inner.replaceAll("\r", "")}>`, after: "$1", isEverywhere: false };
    const file = `${left}<${inner}>${right}`;

    expect(applyEdit(file, edit).text).toBe(`${left}$1${right}`);
    expect(applyEdit(file + file, { ...edit, isEverywhere: true }).text).toBe(`${left}$1${right}`.repeat(2));
  }
  expect(() => applyEdit("aaa", { before: "aa", after: "b", isEverywhere: false })).toThrow("more than once");
});

test("an edit finds what indexOf would, without its hours on a text that repeats itself", () => {
  const edit = (text, before, isEverywhere = true) => applyEdit(text, { before, after: "!", isEverywhere });
  for (const [start, piece, end] of sample(
    fc.tuple(textOf(["a", "b"], 0, 20), textOf(["a", "b"], 1, 6), textOf(["a", "b"], 0, 20)),
    300,
  ))
    expect(edit(start + piece + end, piece).text).toBe((start + piece + end).replaceAll(piece, "!"));

  const zeros = "0".repeat(500_000);
  expect(() => edit(zeros.repeat(8), `${zeros}1${zeros}`, false)).toThrow("not in the file");
});

test("a rule that counts as narrower lets nothing through that the gate would refuse under the wider", () => {
  const names = ["a.test", "b.a.test", "c.b.a.test", "xa.test", "test", "a.test.x"];
  const addresses = ["192.0.2.7", "192.0.2.70", "198.51.100.7", "2001:db8::7"];
  const others = [
    "*",
    "0.0.0.0/0",
    "A.TEST",
    "a.test.",
    "*.a.test.",
    "192.0.2.0/24",
    "[2001:db8::7]",
    "[::/0]",
  ];
  const hosts = [...names.flatMap((name) => [name, `*.${name}`]), ...addresses.slice(0, 3), ...others];
  const ports = ["", ":443", ":80", ":80-443", ":22-80"];
  const reachOf = (rule) =>
    [80, 443, 22]
      .filter((port) => coversPort(rule, port))
      .flatMap((port) =>
        [
          ...names.filter((name) => coversName(rule, name)),
          ...addresses.filter((address) => coversAddress(rule, parseAddress(address)!)),
        ].map((host) => `${host} ${port}`),
      );
  const rules = hosts.flatMap((host) => ports.map((port) => host + port));
  const reach = new Map(rules.map((rule) => [rule, reachOf(parseRule(rule))]));

  const pairs = rules.flatMap((outer) =>
    rules.filter((inner) => covers(outer, inner)).map((inner) => [outer, inner]),
  );

  expect(pairs).toEqual(
    expect.arrayContaining([
      ["*.a.test.", "b.a.test:443"],
      ["A.TEST:80-443", "a.test.:80"],
      ["0.0.0.0/0", "[2001:db8::7]:443"],
      ["192.0.2.0/24", "192.0.2.0/24:22-80"],
    ]),
  );
  expect(
    pairs.filter(([outer, inner]) => reach.get(inner).some((each) => !reach.get(outer).includes(each))),
  ).toEqual([]);
});

test("while the default template is being built, a create says so in time, and names another", async () => {
  const building = createHttpServer((_request, response) => response.write('{"progress":"step 2 of 5"}\n'));
  await once(building.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void building.close());
  const api = new ApiClient(`http://127.0.0.1:${building.address().port}`, {});
  const [near, far] = InMemoryTransport.createLinkedPair();
  await createServer({ connect: async () => api, patienceMs: 200 }).connect(far);
  const agent = await connect(near);

  await expect.poll(() => agent.refusal("create_sandbox")).toMatch(/step 2 of 5.*again.*template "base"/);
});
