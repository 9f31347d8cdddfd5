/** What no rule of a team's can open. Every address here leads to a mock, which shows that nothing arrived. */
import type { Sandbox } from "e2b";
import { expect } from "vitest";
import { background, serves, sh } from "../support/shell.ts";
import { createOn } from "../support/fixtures.ts";
import { ALL_TRAFFIC, curl, exchange, lookUp, only, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import type { MockHost } from "./harness/mock-host.ts";
import { MACHINE } from "./harness/network.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

async function expectClosed(sandbox: Sandbox, site: MockHost): Promise<void> {
  const urls = [site.literal, site.name].flatMap((host) => [`http://${host}`, `https://${host}`]);
  expect(await outcomes(sandbox, ...urls)).toEqual(urls.map(() => "refused"));
  expect(await exchange(sandbox, site.address, ECHO_PORT)).toBe("");
  expect(site.connections).toEqual([]);
}

test.for([
  ["private", "10.2.0.1"],
  ["private", "172.31.255.1"],
  ["private", "192.168.7.1"],
  ["link-local", "169.254.7.7"],
  ["shared", "100.127.0.1"],
  ["reserved", "192.0.0.9"],
  ["reserved", "240.0.0.1"],
  ["unique local", "fd00:13::1"],
  ["site-local", "fec0::1"],
  ["NAT64 form of a private", "64:ff9b::a02:1"],
  ["6to4 form of a private", "2002:a02:1::1"],
])(
  "the %s address %s is closed, by default and when a sandbox allows it",
  async ([, address], { network, sandbox }) => {
    const site = await echoSite(network, { address });
    await expectClosed(sandbox, site);

    await sandbox.updateNetwork(only(site.address, site.name, ALL_TRAFFIC));

    await expectClosed(sandbox, site);
  },
);

test.for(Object.values(MACHINE))(
  "the host's own public address %s is closed",
  async (address, { network, sandbox }) => {
    await expectClosed(sandbox, await echoSite(network, { onMachine: true, address }));
  },
);

test("an address that the host gains while the server runs is closed", async ({ network, sandbox }) => {
  await outcomes(sandbox, `http://${(await network.site()).name}`);
  network.machine.run("ip address add 11.0.1.1/32 dev eth0");
  const site = await network.site({ onMachine: true, address: "11.0.1.1" });

  await expect.poll(() => outcomes(sandbox, `http://${site.address}`)).toEqual(["refused"]);
});

test("other spellings of a private address are closed", async ({ network, sandbox }) => {
  const site = await network.site({ address: "10.3.0.1" });
  network.dns.set("mapped.test", ["::ffff:10.3.0.1"]);
  const compatible = await network.site({ address: "::a03:1" });
  network.dns.set("alias.test", [{ type: "CNAME", data: site.name }]);

  for (const host of [
    "[::ffff:10.3.0.1]",
    "[::ffff:a03:1]",
    "167968769",
    "0xa.3.1",
    "mapped.test",
    "alias.test",
    compatible.name,
  ]) {
    expect(await outcomes(sandbox, `http://${host}`), host).toEqual(["refused"]);
  }
  expect((await curl(sandbox, `http://${compatible.literal}`)).status).toBeOneOf([0, 403]);
  expect([...site.connections, ...compatible.connections]).toEqual([]);
});

test("a name does not lead to the host's loopback", async ({ network, create }) => {
  const [ipv4, ipv6] = ["127.0.0.1", "::1"].map((address) => network.host({ onMachine: true, address }));
  for (const host of [ipv4, ipv6]) await host.serveWeb(8080, "http");
  network.dns.set("zero.test", ["0.0.0.0"]);
  network.dns.set("zero6.test", ["::"]);
  const names = [ipv4.name, ipv6.name, "zero.test", "zero6.test"];
  const sandbox = await create({ network: only(...names) });

  for (const name of names) {
    const urls = [`http://${name}:8080`, `--connect-to ::11.8.0.1: http://${name}:8080`];
    expect(await outcomes(sandbox, ...urls), name).toEqual(["refused", "refused"]);
  }
  expect([...ipv4.connections, ...ipv6.connections]).toEqual([]);
});

test("a private name's address stays unknown, and its refusal says who can open it", async ({
  network,
  sandbox,
}) => {
  const site = await network.site({ range: "private" });

  expect(await lookUp(sandbox, site.name)).toEqual([expect.stringMatching(/^198\.1[89]\./)]);
  const { body } = await curl(sandbox, `http://${site.name}`);
  expect(body).toContain(site.name);
  expect(body).not.toContain(site.address);
  expect(body).toContain("--allow-private");
  expect((await curl(sandbox, `http://${site.address}`)).body).toContain("--allow-private");
});

test("of a name's addresses only the open ones are used", async ({ network, create }) => {
  const [open, closed] = [await network.site(), await network.site({ range: "private" })];
  network.dns.set("mixed.test", [closed.address, open.address]);
  const sandbox = await create({ network: only("mixed.test") });

  expect(await lookUp(sandbox, "mixed.test")).toEqual([open.address]);
  expect((await curl(sandbox, "http://mixed.test")).body).toBe(open.greeting);
  await curl(sandbox, `--connect-to ::${closed.address}: http://mixed.test`);
  expect(closed.connections).toEqual([]);
});

test("a name that changes its answer between look-ups never leads to a private address", async ({
  network,
  create,
}) => {
  const [open, closed] = [await network.site(), await network.site({ range: "private" })];

  // Whichever look-up is the one that the gate checks, one of these periods makes the next one private.
  for (const period of [2, 3]) {
    const name = `rebinding${period}.test`;
    let count = 0;
    network.dns.set(
      name,
      (type) => (type === "A" ? [++count % period ? open.address : closed.address] : []),
      0,
    );
    for (const rules of [undefined, only(name)]) {
      const request = `curl -s http://${name}; curl -s --connect-to ::11.8.0.1: http://${name}`;
      const sandbox = await create({ network: rules });
      const tryOften = () => sh(sandbox, `for _ in {1..6}; do ${request}; done; true`);
      await expect.poll(tryOften).toContain(open.greeting);
    }
  }
  expect(closed.connections).toEqual([]);
});

test("a sandbox reaches its own servers, but not a neighbour's or the API", async ({ server, create }) => {
  const [first, second] = await Promise.all([create(), create()]);
  await background(first, "python3 -m http.server 8000");

  await expect.poll(() => serves(first, 8000)).toBe(true);

  expect(await serves(second, 8000)).toBe(false);
  expect(await curl(second, `${server.url}/health`)).toMatchObject({ exitCode: 7 });
  expect((await curl(second, `http://${first.getHost(8000)}`)).status).toBeOneOf([0, 403]);
});

test("--allow-private opens what it lists, still subject to a sandbox's rules", async ({
  network,
  startServer,
}) => {
  const [inRange, ipv6, onePort, outside] = await Promise.all(
    ["10.4.0.1", "fd00:14::1", "192.168.8.1", "10.5.0.1"].map((address) => echoSite(network, { address })),
  );
  const listed = ["10.4.0.0/16", "fd00:14::/32", "192.168.8.1:443"];
  const server = await startServer({ flags: listed.flatMap((rule) => ["--allow-private", rule]) });
  const sandbox = await createOn(server);

  for (const { name, literal } of [inRange, ipv6, onePort]) {
    expect(await outcomes(sandbox, `https://${name}`, `https://${literal}`), name).toEqual([
      "reached",
      "reached",
    ]);
  }
  expect(await outcomes(sandbox, `http://${onePort.name}`)).toEqual(["refused"]);
  await expectClosed(sandbox, outside);

  await sandbox.updateNetwork(only(ipv6.name));
  expect(await outcomes(sandbox, `http://${ipv6.name}`, `http://${inRange.address}`)).toEqual([
    "reached",
    "refused",
  ]);
});

test("--allow-private never opens the API's port", async ({ network, startServer }) => {
  const addresses = Object.values(MACHINE);
  const hosts = [...addresses, "127.0.0.1"].map((address) => network.host({ onMachine: true, address }));
  const server = await startServer({ flags: ["--host", "::", "--allow-private", ALL_TRAFFIC] });
  const { port } = new URL(server.url);
  const sandbox = await createOn(server);

  for (const host of hosts.slice(0, 2)) {
    await host.serveWeb(8081, "http");
    const urls = [`http://${host.literal}:8081`, `http://${host.literal}:${port}/health`];
    expect(await outcomes(sandbox, ...urls)).toEqual(["reached", "refused"]);
  }
  await sandbox.updateNetwork(only("*.test"));
  for (const { name } of hosts) {
    expect(await outcomes(sandbox, `--connect-to ::11.8.0.1: http://${name}:${port}/health`), name).toEqual([
      "refused",
    ]);
  }
});
