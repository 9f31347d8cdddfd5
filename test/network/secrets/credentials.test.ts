/** What a request makes the gate look for in its response. */
import { expect, test } from "vitest";
import type { HeaderRules, Secret } from "../../../src/gate/charter.ts";
import { Credentials, type Filled } from "../../../src/gate/credentials.ts";
import { Scrubber } from "../../../src/gate/scrubber.ts";
import type { Header } from "../../../src/http-hop.ts";

const VALUE = "dummy-value-0123456789";
const PLACEHOLDER = "glovebox-secret-1";
const USING = { "X-Key": "${e2b.secrets.key}" };
const LITERAL = { "X-Key": "literal" };

function secret(changes: Partial<Secret> = {}): Secret {
  const usual = { id: "sec_1", name: "key", value: VALUE, placeholder: PLACEHOLDER };
  return { ...usual, isGranted: true, hosts: ["a.test:443"], ...changes };
}

function holding(secrets: Secret[], headerRules: HeaderRules = {}, former?: Credentials): Credentials {
  return new Credentials({ secrets, headerRules }, former);
}

function fill(credentials: Credentials, headers: Header[], place = "a.test"): Filled {
  const [host, port = 443] = place.split(":");
  return credentials.fill({ host, port: Number(port), method: "GET", target: "/", headers }) as Filled;
}

function basic(text: string): Header {
  return ["Authorization", `Basic ${btoa(text)}`];
}

/** Those of the places whose responses are held up by the start of the value. */
function searched(credentials: Credentials, ...places: string[]): string[] {
  const guess = Buffer.from(VALUE.slice(0, 7));
  return places.filter((place) => new Scrubber(fill(credentials, [], place).swaps).push(guess).length === 0);
}

test("a granted value is looked for only at its hosts and ports", () => {
  const credentials = holding([secret()], { "a.test": LITERAL, "b.test": LITERAL });

  expect(searched(credentials, "a.test", "a.test:8443", "b.test")).toEqual(["a.test"]);
});

test("a header rule's value is looked for only where that rule applies and the secret may go", () => {
  const rules = { "*.a.test": USING, "own.a.test": LITERAL, "b.test": LITERAL };
  const anywhere = holding([secret({ isGranted: false, hosts: undefined })], rules);
  const bound = holding([secret({ isGranted: false, hosts: ["x.a.test", "b.test"] })], rules);

  expect(searched(anywhere, "x.a.test", "own.a.test", "b.test")).toEqual(["x.a.test"]);
  expect(searched(bound, "x.a.test", "own.a.test", "b.test")).toEqual(["x.a.test"]);
});

test("a value is still looked for where it once could go, however many updates follow", () => {
  let credentials = holding([secret({ hosts: ["b.test"] })], {}, holding([secret()]));
  for (const later of [secret({ hosts: ["b.test"] }), secret({ hosts: ["c.test"], value: "rotated-away" })]) {
    for (let count = 0; count < 40; count++) credentials = holding([later], {}, credentials);
    expect(searched(credentials, "a.test", "b.test", "c.test")).toEqual(["a.test", "b.test"]);
  }
});

test("the start of a value does not complete another placeholder", () => {
  const other = secret({
    id: "sec_d",
    name: "other",
    value: "other-value",
    placeholder: "glovebox-secret-d",
  });

  const { headers } = fill(holding([secret(), other]), [["X-Key", `glovebox-secret-${PLACEHOLDER}`]]);

  expect(headers).toEqual([["X-Key", `glovebox-secret-${VALUE}`]]);
});

test.for([45_000, 45_001, 45_002])("Basic credentials with %d more bytes add nothing to look for", (size) => {
  const credentials = holding([secret()]);

  const { headers, swaps } = fill(credentials, [basic("\0".repeat(size) + PLACEHOLDER)]);

  expect(swaps.length).toBe(fill(credentials, []).swaps.length);
  const sent = headers[0][1].slice("Basic ".length);
  expect(atob(sent).slice(size)).toBe(VALUE);
  expect(atob(new Scrubber(swaps).header(sent)).slice(size)).toContain(PLACEHOLDER.slice(1, -1));
});

test("long Basic credentials are refused if their value is too short to find in them", () => {
  const [short, long] = [basic(`ada:${PLACEHOLDER}`), basic(`${"a".repeat(300)}:${PLACEHOLDER}`)];
  const credentials = holding([secret({ value: "123456" })]);

  expect(fill(credentials, [long])).toMatchObject({ status: 403 });
  const { headers, swaps } = fill(credentials, [short]);
  expect(new Scrubber(swaps).header(headers[0][1])).toBe(short[1]);
  expect(fill(holding([secret({ value: "1234567" })]), [long]).used).toEqual(new Set(["key"]));
});

test("a request may hold 16 placeholders", () => {
  const repeated = (length: number) => Array.from({ length }, (): Header => ["X-Key", PLACEHOLDER]);

  expect(fill(holding([secret()]), repeated(16)).headers.at(-1)).toEqual(["X-Key", VALUE]);
  expect(fill(holding([secret()]), repeated(17))).toMatchObject({ status: 403 });
});
