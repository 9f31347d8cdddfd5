/** E2B's `egressProxy`: a team's own SOCKS5 proxy, which the server dials for it. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { failureOf } from "../support/shell.ts";
import { Authority } from "./harness/authority.ts";
import { curl, exchange, only, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import { MACHINE } from "./harness/network.ts";
import { addTeam } from "./harness/policies.ts";
import { PROXY_PORT, startSocksProxy } from "./mocks/proxies.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

test("allowed connections go through it, and its password is never shown", async ({
  network,
  server,
  create,
}) => {
  const proxy = await startSocksProxy(network, network.host(), { login: "ada:hunter2" });
  const [site, other] = [await echoSite(network), await network.site()];
  const egressProxy = { address: proxy.address, username: "ada", password: "hunter2" };
  const sandbox = await create({ network: { ...only(site.name), egressProxy } });

  const urls = [`http://${site.name}`, `https://${site.name}`, `https://${other.name}`];
  expect(await outcomes(sandbox, ...urls)).toEqual(["reached", "reached", "refused"]);
  expect(await exchange(sandbox, site.name, ECHO_PORT)).toBe("ping");

  expect(proxy.targets.map((target) => Number(target.split(":")[1]))).toEqual([80, 443, ECHO_PORT]);
  expect(site.connections).toHaveLength(3);
  expect((await sandbox.getInfo()).network?.egressProxy).toMatchObject({
    address: proxy.address,
    username: "ada",
  });
  for (const path of [
    "/sandboxes",
    `/sandboxes/${sandbox.sandboxId}`,
    `/sandboxes/${sandbox.sandboxId}/events`,
  ]) {
    expect(JSON.stringify((await server.api("GET", path)).body)).not.toContain("hunter2");
  }
  expect(server.log()).not.toContain("hunter2");
});

test("an update sets it, and one that omits it clears it", async ({ network, sandbox }) => {
  const [proxy, site] = [await startSocksProxy(network, network.host()), await network.site()];

  for (const rules of [{ egressProxy: { address: proxy.address } }, {}]) {
    await sandbox.updateNetwork(rules);
    expect(await outcomes(sandbox, `https://${site.name}`)).toEqual(["reached"]);
    expect(proxy.targets).toHaveLength(1);
  }
});

test("over TLS, its certificate must verify", async ({ network, sandbox }) => {
  const authority = new Authority(network.folder);
  const host = network.host({ identity: authority.issue("socks.test") });
  const [proxy, site] = [await startSocksProxy(network, host, { tls: true }), await network.site()];
  const statusWith = async (tls: object) => {
    await sandbox.updateNetwork({ egressProxy: { address: proxy.address, tls } });
    return (await curl(sandbox, `http://${site.name}`)).status;
  };

  expect(await statusWith({ serverName: "socks.test" })).toBe(502);
  expect(await statusWith({ caCert: authority.pem })).toBe(502);
  expect(site.connections).toEqual([]);
  expect(await statusWith({ serverName: "socks.test", caCert: authority.pem })).toBe(200);
  expect(await outcomes(sandbox, `https://${site.name}`)).toEqual(["reached"]);
  expect(proxy.targets).toHaveLength(2);
});

test("it is not gone around when it is down", async ({ network, create }) => {
  const site = await network.site();
  const sandbox = await create({
    network: { egressProxy: { address: `${network.host().name}:${PROXY_PORT}` } },
  });

  expect(await curl(sandbox, `http://${site.name}`)).toMatchObject({ status: 502 });
  expect(site.connections).toEqual([]);
});

test.for([
  { range: "private" },
  { range: "linkLocal" },
  { range: "private6" },
  { onMachine: true, address: "127.0.0.1" },
  { onMachine: true, address: MACHINE.ipv4 },
] as const)("one at a closed address is refused: %j", async (where, { network, sandbox, create }) => {
  const { host } = await startSocksProxy(network, network.host(where));

  for (const address of [`${host.literal}:${PROXY_PORT}`, `${host.name}:${PROXY_PORT}`]) {
    const rules = { egressProxy: { address } };
    expect((await failureOf(create({ network: rules }))).message).toContain("--allow-private");
    expect((await failureOf(sandbox.updateNetwork(rules))).message).toContain("--allow-private");
  }
  expect(host.connections).toEqual([]);
});

test("one whose name later moves to a private address is not dialled", async ({ network, create }) => {
  const [open, closed] = [network.host(), network.host({ range: "private" })];
  for (const host of [open, closed]) await startSocksProxy(network, host);
  network.dns.set(open.name, [open.address], 1);
  const site = await network.site();
  const sandbox = await create({ network: { egressProxy: { address: `${open.name}:${PROXY_PORT}` } } });
  expect(await outcomes(sandbox, `http://${site.name}`)).toEqual(["reached"]);

  network.dns.set(open.name, [closed.address], 1);
  await sleep(1100);

  await expect.poll(async () => (await curl(sandbox, `http://${site.name}`)).status).toBeOneOf([403, 502]);
  expect(closed.connections).toEqual([]);
});

test("it is no way out of a ceiling", async ({ network, server, create }) => {
  const [proxy, site] = [await startSocksProxy(network, network.host()), await network.site()];
  const team = await addTeam(server);
  const options = { apiKey: team.apiKey, network: { egressProxy: { address: proxy.address } } };
  const earlier = await create(options);

  await team.setCeiling(only(site.name));

  expect((await failureOf(create(options))).message).toContain("ceiling");
  expect((await curl(earlier, `http://${site.name}`)).status).toBeOneOf([403, 502]);
  expect(proxy.host.connections).toEqual([]);

  await team.setCeiling(only(site.name, proxy.address));
  expect(await outcomes(earlier, `http://${site.name}`)).toEqual(["reached"]);
});
