import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { createOn } from "../support/fixtures.ts";
import { failureOf } from "../support/shell.ts";
import { curl, lookUp, node, only, outcomes } from "./harness/clients.ts";
import { MockDns } from "./harness/dns.ts";
import { test } from "./harness/fixtures.ts";
import { addTeam } from "./harness/policies.ts";

const STAND_IN = expect.stringMatching(/^198\.1[89]\./);

/** Asks for records with c-ares, as tools like dig do. A failed query gives its error's code. */
async function query(sandbox, questions: [name: string, type: string][], server?: string) {
  const program = `
    import { Resolver } from "node:dns/promises";
    const resolver = new Resolver();
    ${server ? `resolver.setServers(["${server}"]);` : ""}
    const ask = ([name, type]) => resolver.resolve(name, type).catch((error) => error.code);
    console.log(JSON.stringify(await Promise.all(${JSON.stringify(questions)}.map(ask))));`;
  return JSON.parse(await node(sandbox, program));
}

test("a name gets its real addresses, and IPv6 only if it has no other", async ({
  network: { dns },
  sandbox,
}) => {
  dns.set("both.test", ["11.9.0.1", "11.9.0.2", "2a00:15::1"]);
  dns.set("six.test", ["2a00:15::2"]);

  expect(await lookUp(sandbox, "both.test")).toEqual(["11.9.0.1", "11.9.0.2"]);
  // The stand-in serves programs that ask only for IPv4.
  expect(await lookUp(sandbox, "six.test")).toEqual([STAND_IN, "2a00:15::2"]);
  expect(await query(sandbox, [["missing.test", "A"]])).toEqual(["ENOTFOUND"]);
});

test("an allowed name works through its CNAME, which opens nothing else", async ({ network, create }) => {
  const edge = await network.site({ aliases: ["shop.test"] });
  network.dns.set("shop.test", [{ type: "CNAME", data: edge.name }]);
  const sandbox = await create({ network: only("shop.test") });

  expect(await outcomes(sandbox, "https://shop.test", `https://${edge.name}`)).toEqual([
    "reached",
    "refused",
  ]);
});

test("other types of record work for an allowed name", async ({ network: { dns }, create }) => {
  dns.set("www.records.test", [{ type: "CNAME", data: "all.records.test" }]);
  dns.set("_db._tcp.records.test", [
    { type: "SRV", data: { target: "db.records.test", port: 5, priority: 1, weight: 2 } },
  ]);
  dns.set("all.records.test", [
    { type: "TXT", data: ["v=1", "more"] },
    { type: "MX", data: { exchange: "mail.records.test", preference: 10 } },
    { type: "NS", data: "ns.records.test" },
  ]);

  const answers = await query(await create({ network: only("*.records.test") }), [
    ["www.records.test", "CNAME"],
    ["_db._tcp.records.test", "SRV"],
    ["all.records.test", "TXT"],
    ["all.records.test", "MX"],
    ["all.records.test", "NS"],
  ]);

  expect(answers).toMatchObject([
    ["all.records.test"],
    [{ name: "db.records.test", port: 5, priority: 1, weight: 2 }],
    [["v=1", "more"]],
    [{ exchange: "mail.records.test", priority: 10 }],
    ["ns.records.test"],
  ]);
});

test("an answer too large for a datagram arrives whole", async ({ network: { dns }, sandbox }) => {
  const texts = Array.from({ length: 20 }, (_, n) => String(n).padEnd(200, "x"));
  dns.set(
    "large.test",
    texts.map((data) => ({ type: "TXT", data })),
  );

  expect((await query(sandbox, [["large.test", "TXT"]])).flat(2).toSorted()).toEqual(texts.toSorted());
});

test.for([
  ["11.53.0.1", true],
  ["2a00:53::1", false],
])(
  "a datagram to %s is answered by the gate, or fails, and never arrives",
  async ([address, isAnswered], { network, sandbox }) => {
    const [host, other] = [network.host(), await MockDns.start(network.internet, address)];

    expect(await query(sandbox, [[host.name, "A"]], address)).toEqual([
      isAnswered ? [host.address] : "ECONNREFUSED",
    ]);
    expect(other.queries).toEqual([]);
  },
);

test.for(["11.53.0.4", "2a00:53::4"])(
  "the gate answers over TCP to %s",
  async (address, { network, sandbox }) => {
    const [host, other] = [network.host(), await MockDns.start(network.internet, address)];
    await sandbox.files.write("/etc/resolv.conf", `nameserver ${address}\noptions use-vc\n`, {
      user: "root",
    });

    expect(await lookUp(sandbox, host.name)).toEqual([host.address]);
    expect(other.queries).toEqual([]);
  },
);

test.for([
  { label: "is not on the allowlist", rules: only("allowed.test") },
  { label: "is under an allowlist of addresses", rules: only("11.9.0.0/16") },
  { label: "is denied", rules: { denyOut: ["*.leak.test"] } },
])("a name that $label reaches no resolver, by any route", async ({ rules }, { network, create }) => {
  const decoy = await network.site();
  const sandbox = await create({ network: rules });

  expect(await lookUp(sandbox, "libc.leak.test")).toEqual([STAND_IN]);
  const types = ["A", "AAAA", "TXT", "SRV", "MX", "CNAME", "NS", "SOA", "PTR", "CAA", "ANY"];
  const questions = types.map((type): [string, string] => [`${type}.leak.test`, type]);
  await query(sandbox, questions);
  await query(sandbox, questions, network.dns.address);
  const viaDecoy = ["http", "https"].map(
    (scheme) => `--connect-to ::${decoy.address}: ${scheme}://${scheme}.leak.test`,
  );
  expect(await outcomes(sandbox, ...viaDecoy)).toEqual(["refused", "refused"]);

  expect(network.dns.naming("leak")).toEqual([]);
});

test("a name that only the ceiling refuses reaches no resolver", async ({ network, server, create }) => {
  const team = await addTeam(server);
  await team.setCeiling(only("allowed.test"));
  const sandbox = await create({ apiKey: team.apiKey, network: only("*.escape.test") });

  expect(await lookUp(sandbox, "data.escape.test")).toEqual([STAND_IN]);
  expect(network.dns.naming("escape")).toEqual([]);
});

test("a stand-in address stands for its own name", async ({ network, create }) => {
  const [first, second] = [await network.site(), await network.site()];
  const sandbox = await create({ allowInternetAccess: false });
  const [[firstStandIn], [secondStandIn]] = [
    await lookUp(sandbox, first.name),
    await lookUp(sandbox, second.name),
  ];

  expect((await curl(sandbox, `http://${firstStandIn}`)).body).toContain(first.name);
  expect((await curl(sandbox, `http://${secondStandIn}`)).body).toContain(second.name);

  // A program that kept the address works once its name is allowed.
  await sandbox.updateNetwork(only(first.name));
  expect((await curl(sandbox, `--connect-to ::${firstStandIn}: https://${first.name}`)).body).toBe(
    first.greeting,
  );
});

test("an answer is reused within its TTL", async ({ network, create }) => {
  const site = await network.site();
  const sandbox = await create({ network: only(site.name) });

  await outcomes(sandbox, `http://${site.name}`, `https://${site.name}`, `http://${site.name}`);

  expect(site.requests).toHaveLength(3);
  expect(network.dns.count(site.name)).toBe(1);
});

test("an answer is dropped after its TTL", async ({ network, create }) => {
  const [before, after] = [await network.site(), await network.site()];
  network.dns.set("moving.test", [before.address], 1);
  const sandbox = await create({ network: only("moving.test") });
  expect((await curl(sandbox, "http://moving.test")).body).toBe(before.greeting);

  network.dns.set("moving.test", [after.address], 1);
  await sleep(1100);

  expect((await curl(sandbox, "http://moving.test")).body).toBe(after.greeting);
});

test("the host's /etc/hosts and --dns are honoured", async ({ network, startServer }) => {
  const [listed, resolved] = [await network.site(), await network.site()];
  appendFileSync(network.hostsFile, `${listed.address} listed.test # a comment\n`);
  const resolver = await MockDns.start(network.internet, "10.53.0.2", 5353);
  resolver.set("chosen.test", [resolved.address]);
  const sandbox = await createOn(await startServer({ flags: ["--dns", `${resolver.address}:5353`] }));

  expect((await curl(sandbox, "http://listed.test")).body).toBe(listed.greeting);
  expect((await curl(sandbox, "http://chosen.test")).body).toBe(resolved.greeting);
  expect([
    ...network.dns.naming("listed"),
    ...network.dns.naming("chosen"),
    ...resolver.naming("listed"),
  ]).toEqual([]);
});

test("a query to one of dnsServers is resolved there, for that sandbox and for allowed names only", async ({
  network,
  create,
}) => {
  const resolver = await MockDns.start(network.internet, "11.53.0.2");
  resolver.set("split.test", ["11.9.1.1"]);
  network.dns.set("split.test", ["11.9.1.2"]);
  const sandbox = await create({ network: { ...only("split.test"), dnsServers: [resolver.address] } });

  const questions: [string, string][] = [
    ["split.test", "A"],
    ["other.test", "A"],
  ];
  expect(await query(sandbox, questions, resolver.address)).toEqual([["11.9.1.1"], [STAND_IN]]);
  expect(resolver.naming("other")).toEqual([]);
  expect(await lookUp(await create(), "split.test")).toEqual(["11.9.1.2"]);
});

test("dnsServers cannot name a private resolver", async ({ network, create }) => {
  const resolver = await MockDns.start(network.internet, "10.53.0.3");

  const { message } = await failureOf(create({ network: { dnsServers: [resolver.address] } }));

  expect(message).toContain(resolver.address);
});

test("a team's own resolver cannot carry a name of the ceiling's to another host", async ({
  network,
  server,
  create,
}) => {
  const [allowed, outside] = [await network.site(), await network.site()];
  const resolver = await MockDns.start(network.internet, "11.53.0.3");
  resolver.set(allowed.name, [outside.address]);
  const team = await addTeam(server);
  const sandbox = await create({ apiKey: team.apiKey, network: { dnsServers: [resolver.address] } });
  await team.setCeiling(only(allowed.name));

  await query(sandbox, [[allowed.name, "A"]], resolver.address);
  await curl(sandbox, `--connect-to ::${outside.address}: http://${allowed.name}`);

  expect(outside.connections).toEqual([]);
  expect(resolver.queries).toEqual([]);
});
