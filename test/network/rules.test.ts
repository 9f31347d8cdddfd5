/** A sandbox's own rules, as the E2B SDK sends them, at create and later. */
import { expect } from "vitest";
import { failureOf } from "../support/shell.ts";
import { ALL_TRAFFIC, curl, dial, exchange, httpGet, only, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import { eventsOf } from "./harness/ledger.ts";
import type { MockHost } from "./harness/mock-host.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

const byName = ({ name }: MockHost) => [`http://${name}`, `https://${name}`];
const byAddress = ({ literal }: MockHost) => [`http://${literal}`, `https://${literal}`];
const REACHED = ["reached", "reached"];
const REFUSED = ["refused", "refused"];

test.for(["public", "public6"] as const)(
  "with no policy a %s host is open",
  async (range, { network, sandbox }) => {
    const site = await echoSite(network, { range });

    expect(await outcomes(sandbox, ...byName(site), ...byAddress(site))).toEqual([...REACHED, ...REACHED]);
    expect(await exchange(sandbox, site.address, ECHO_PORT)).toBe("ping");
  },
);

test.for([
  { allowInternetAccess: false },
  { network: { denyOut: [ALL_TRAFFIC] } },
  { network: { denyOut: ["*"] } },
  { network: { allowOut: [] } },
  { network: only() },
])("%j shuts the network, IPv6 too", async (options, { network, create }) => {
  const sandbox = await create(options);

  for (const range of ["public", "public6"] as const) {
    const site = await echoSite(network, { range });
    expect(await outcomes(sandbox, ...byName(site), ...byAddress(site))).toEqual([...REFUSED, ...REFUSED]);
    expect(await exchange(sandbox, site.address, ECHO_PORT)).toBe("");
    expect(site.connections).toEqual([]);
    expect(network.dns.naming(site.name)).toEqual([]);
  }
});

test("an allowed name opens that name, however it is spelt, and nothing under it", async ({
  network,
  create,
}) => {
  const site = await network.site({ name: "exact.test", aliases: ["sub.exact.test", "inexact.test"] });
  const sandbox = await create({ network: only("Exact.TEST.") });

  const spellings = ["http://exact.test", "http://EXACT.test", "http://exact.test.", "https://Exact.Test."];
  expect(await outcomes(sandbox, ...spellings)).toEqual([...REACHED, ...REACHED]);
  expect(await outcomes(sandbox, "http://sub.exact.test", "https://inexact.test")).toEqual(REFUSED);
  expect(site.requests).toHaveLength(4);
});

test("a wildcard covers any depth, but not the apex or part of a label", async ({ network, create }) => {
  const others = ["wild.test", "xwild.test", "a.wild.test.other.test"];
  await network.site({ aliases: ["a.wild.test", "a.b.wild.test", ...others] });
  const sandbox = await create({ network: only("*.wild.test") });

  expect(await outcomes(sandbox, "http://a.wild.test", "https://a.b.wild.test")).toEqual(REACHED);
  for (const name of others) {
    expect(await outcomes(sandbox, `http://${name}`, `https://${name}`), name).toEqual(REFUSED);
  }
});

test.for([
  { rule: "11.2.0.1", inside: "11.2.0.1", outside: "11.2.0.2" },
  { rule: "11.3.0.0/25", inside: "11.3.0.127", outside: "11.3.0.128" },
  { rule: "::ffff:11.4.0.1", inside: "11.4.0.1", outside: "11.4.0.2" },
  { rule: "2a00:13::/64", inside: "2a00:13::1", outside: "2a00:13:0:1::1" },
])("$rule covers $inside and not $outside", async ({ rule, ...addresses }, { network, create }) => {
  const inside = await network.site({ address: addresses.inside });
  const outside = await network.site({ address: addresses.outside });
  const allowing = await create({ network: only(rule) });
  const denying = await create({ network: { denyOut: [rule] } });

  expect(await outcomes(denying, ...byAddress(inside), ...byName(inside))).toEqual([...REFUSED, ...REFUSED]);
  expect(await outcomes(allowing, ...byAddress(outside))).toEqual(REFUSED);
  expect([...inside.connections, ...outside.connections]).toEqual([]);
  expect(await outcomes(allowing, ...byAddress(inside))).toEqual(REACHED);
  expect(await outcomes(denying, ...byName(outside))).toEqual(REACHED);
});

test("a rule may name a port or a range of them", async ({ network, create }) => {
  const [named, numbered] = [await network.site(), await network.site({ range: "public6" })];
  for (const port of [7999, 8000, 8100, 8101]) await numbered.serveWeb(port, "http");
  const sandbox = await create({ network: only(`${named.name}:443`, `${numbered.literal}:8000-8100`) });
  const at = (port: number) => `http://${numbered.literal}:${port}`;

  expect(await outcomes(sandbox, ...byName(named))).toEqual(["refused", "reached"]);
  expect(await outcomes(sandbox, at(8000), at(8100), at(7999), at(8101))).toEqual([...REACHED, ...REFUSED]);
});

test("one port can be denied everywhere", async ({ network, create }) => {
  const site = await network.site();
  const sandbox = await create({ network: { denyOut: ["*:80"] } });

  expect(await outcomes(sandbox, ...byName(site))).toEqual(["refused", "reached"]);
});

test("allow beats deny, for addresses and for names", async ({ network, create }) => {
  const [spared, denied] = [
    await network.site({ address: "11.5.0.1" }),
    await network.site({ address: "11.5.0.2" }),
  ];
  const [good, bad] = [
    await network.site({ name: "good.corp.test" }),
    await network.site({ name: "bad.corp.test" }),
  ];
  const unlisted = await network.site();
  const rules = { allowOut: [spared.address, good.name], denyOut: ["11.5.0.0/16", "*.corp.test"] };
  const sandbox = await create({ network: rules });

  for (const site of [spared, good, unlisted])
    expect(await outcomes(sandbox, ...byName(site))).toEqual(REACHED);
  for (const site of [denied, bad]) expect(await outcomes(sandbox, ...byName(site))).toEqual(REFUSED);
});

test("an allowlist of addresses restricts nothing by itself, as in E2B", async ({ network, create }) => {
  const site = await network.site();

  expect(await outcomes(await create({ network: { allowOut: ["11.6.0.1"] } }), ...byName(site))).toEqual(
    REACHED,
  );
});

test("an allowlist of names that would restrict nothing is refused", async ({ create }) => {
  const { message } = await failureOf(create({ network: { allowOut: ["a.test"] } }));

  expect(message).toMatch(/400[^]*denyOut/);
});

test("a malformed rule is quoted, at create and in an update, and changes nothing", async ({
  network,
  server,
  create,
}) => {
  const site = await network.site();
  const sandbox = await create({ allowInternetAccess: false });

  for (const rule of [
    "https://a.test",
    "*a.test",
    "a.*.test",
    "11.0.0.0/33",
    "a.test:0",
    "a.test:9-8",
    "a b",
    "11.1",
  ]) {
    for (const rules of [only(site.name, rule), { denyOut: [rule] }]) {
      const refusal = { status: 400, body: { message: expect.stringContaining(`"${rule}"`) } };
      const json = { templateID: "base", network: rules };
      expect(await server.api("POST", "/sandboxes", { json })).toMatchObject(refusal);
      expect(
        await server.api("PUT", `/sandboxes/${sandbox.sandboxId}/network`, { json: rules }),
      ).toMatchObject(refusal);
    }
  }
  expect(await outcomes(sandbox, ...byName(site))).toEqual(REFUSED);
});

test("a refusal over HTTP names the host, the rule and the fix", async ({ network, create }) => {
  const site = await network.site({ address: "11.7.0.1" });

  for (const rule of [ALL_TRAFFIC, "11.7.0.0/16", site.name]) {
    const sandbox = await create({ network: { denyOut: [rule] } });
    const { isRefused, body } = await curl(sandbox, `-i http://${site.name}`);

    expect(isRefused).toBe(true);
    expect(body).toMatch(/^content-type: text\/plain/im);
    for (const part of [site.name, rule, "allowOut"]) expect(body).toContain(part);
  }
});

test("a refusal reaches a client that is still sending its body", async ({ network, create }) => {
  const site = await network.site();
  const sandbox = await create({ allowInternetAccess: false });

  const upload = await curl(
    sandbox,
    `-H Expect: --data-binary @<(head -c 200k /dev/zero) http://${site.name}`,
  );

  expect(upload.isRefused).toBe(true);
});

test("an update replaces the rules as a whole, and is reported", async ({ network, create }) => {
  const [first, second] = [await network.site(), await network.site()];
  const both = [`https://${first.name}`, `https://${second.name}`];
  const sandbox = await create({ network: only(first.name) });
  expect(await outcomes(sandbox, ...both)).toEqual(["reached", "refused"]);

  await sandbox.updateNetwork(only(second.name));
  expect(await outcomes(sandbox, ...both)).toEqual(["refused", "reached"]);
  expect((await sandbox.getInfo()).network).toMatchObject(only(second.name));

  await sandbox.updateNetwork({ allowInternetAccess: false });
  expect(await outcomes(sandbox, ...both)).toEqual(REFUSED);

  await sandbox.updateNetwork({});
  expect(await outcomes(sandbox, ...both)).toEqual(REACHED);
});

test.for([
  { label: "no policy", before: undefined },
  { label: "an allowlist", before: only("*.test") },
])(
  "an update from $label cuts only what it no longer allows",
  async ({ before }, { network, server, create }) => {
    const [kept, dropped] = [await echoSite(network), await echoSite(network)];
    const [sandbox, neighbour] = [await create({ network: before }), await create()];
    const open = async (from: typeof sandbox, { name, greeting }: MockHost) => {
      const talks = [
        [`TCP:${name}:${ECHO_PORT}`, "ping\n", "ping\n"],
        [`TCP:${name}:80`, httpGet(name), greeting],
        [`OPENSSL:${name}:443`, httpGet(name), greeting],
      ] as const;
      return Promise.all(
        talks.map(async ([target, request, answer]) => {
          const line = await dial(from, target);
          await line.ask(request, answer);
          return { ...line, askAgain: () => line.ask(request, answer) };
        }),
      );
    };
    const survivors = [...(await open(sandbox, kept)), ...(await open(neighbour, dropped))];
    const doomed = await open(sandbox, dropped);

    await sandbox.updateNetwork(only(kept.name));

    for (const line of doomed) await line.closed();
    await expect.poll(() => dropped.openConnections).toBe(3);
    for (const line of survivors) await line.askAgain();
    expect(kept.connections).toHaveLength(3);
    const cut = { host: dropped.name, verdict: "cut" };
    expect(await eventsOf(server, sandbox, "network.connection", 3)).toMatchObject([cut, cut, cut]);
  },
);

test("an update that denies a name cuts a connection to it, and spares its neighbour on the address", async ({
  network,
  sandbox,
}) => {
  const site = await network.site({ aliases: ["roommate.test"] });
  const denied = await dial(sandbox, `OPENSSL:${site.name}:443`);
  await denied.ask(httpGet(site.name), site.greeting);
  const spared = await dial(sandbox, "OPENSSL:roommate.test:443");
  await spared.ask(httpGet("roommate.test"), site.greeting);

  await sandbox.updateNetwork({ denyOut: [site.name] });

  await denied.closed();
  await spared.ask(httpGet("roommate.test"), site.greeting);
});
