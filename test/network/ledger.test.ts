/** What the gate records, and the allowlist that it suggests from that. */
import { expect } from "vitest";
import { ALL_TRAFFIC, curl, dial, exchange, lookUp, only, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import { eventsOf } from "./harness/ledger.ts";
import { addTeam } from "./harness/policies.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

const CONNECTION = "network.connection";

test("a connection is recorded with its destination, its rule and its bytes", async ({
  network,
  server,
  create,
}) => {
  const host = network.host();
  await host.serveTcp(9000, (socket) => socket.resume().on("end", () => socket.end("x".repeat(5000))));
  const sandbox = await create({ network: only("*.test:9000") });

  await exchange(sandbox, host.name, 9000, "\0".repeat(300));

  expect(await eventsOf(server, sandbox, CONNECTION)).toEqual([
    {
      host: host.name,
      address: host.address,
      port: 9000,
      verdict: "allowed",
      rule: "*.test:9000",
      source: expect.any(String),
      sentBytes: 300,
      receivedBytes: 5000,
      durationMs: expect.any(Number),
    },
  ]);
});

test.for(["http", "https"])(
  "with no policy, %s is recorded under its name, without its path or headers",
  async (scheme, { network, server, sandbox }) => {
    const site = await network.site();

    await curl(
      sandbox,
      `-o /dev/null -u ada:hunter2 '${scheme}://${site.name}/bytes?size=100000&token=hunter2'`,
    );

    const [event] = await eventsOf(server, sandbox, CONNECTION);
    expect(event).toMatchObject({ host: site.name, address: site.address, verdict: "allowed" });
    expect(event.receivedBytes).toBeGreaterThan(100_000);
    expect(JSON.stringify(event) + server.log()).not.toContain("hunter2");
  },
);

test("refusals and failures are recorded with their causes", async ({ network, server, create }) => {
  const [denied, closed, silent] = [network.host(), network.host({ range: "private" }), network.host()];
  const sandbox = await create({ network: { denyOut: [denied.name] } });

  await outcomes(sandbox, `https://${denied.name}`, `http://${closed.address}`, `https://${silent.name}`);

  const events = await eventsOf(server, sandbox, CONNECTION, 3);
  expect(events).toHaveLength(3);
  for (const expected of [
    { host: denied.name, port: 443, verdict: "refused", rule: denied.name },
    { address: closed.address, port: 80, verdict: "refused", source: expect.stringContaining("operator") },
    { host: silent.name, port: 443, verdict: "failed" },
  ]) {
    expect(events).toContainEqual(expect.objectContaining(expected));
  }
  expect(await eventsOf(server, sandbox, "network.lookup_refused")).toContainEqual({ host: denied.name });
});

test("a refusal says whose rule it was", async ({ server, create }) => {
  const team = await addTeam(server);
  await team.putPolicy("strict", only());
  const sandbox = await create({ apiKey: team.apiKey, metadata: { "glovebox.policy": "strict" } });

  await outcomes(sandbox, "http://anything.test");

  const data = expect.objectContaining({ rule: ALL_TRAFFIC, source: expect.stringContaining("strict") });
  await expect
    .poll(async () => (await team.member("GET", `/sandboxes/${sandbox.sandboxId}/events`)).body)
    .toContainEqual(expect.objectContaining({ type: CONNECTION, data }));
});

test("a long connection shows while it is open, and is counted when its sandbox is killed", async ({
  network,
  server,
  sandbox,
}) => {
  const site = await echoSite(network);
  await (await dial(sandbox, `TCP:${site.name}:${ECHO_PORT}`)).ask("ping\n");

  expect(await eventsOf(server, sandbox, "network.opened")).toMatchObject([
    { host: site.name, port: ECHO_PORT },
  ]);
  await sandbox.kill();

  const [closed] = await eventsOf(server, sandbox, CONNECTION);
  expect(closed).toMatchObject({ sentBytes: 5, receivedBytes: 5 });
  expect(closed.durationMs).toBeGreaterThan(900);
});

test("the suggestion lets the same run through, and nothing more", async ({ network, server, create }) => {
  const [web, plain, unused] = [await echoSite(network), await echoSite(network), await echoSite(network)];
  const [numbered, closed] = [
    await network.site({ range: "public6" }),
    await network.site({ range: "private" }),
  ];
  const run = async (sandbox) => [
    ...(await outcomes(sandbox, `https://${web.name}`, `https://${web.name}`, `http://${numbered.literal}`)),
    await exchange(sandbox, plain.name, ECHO_PORT),
    ...(await outcomes(sandbox, `http://${closed.name}`)),
  ];
  const first = await create();
  const results = await run(first);
  expect(results).toEqual(["reached", "reached", "reached", "ping", "refused"]);
  await lookUp(first, unused.name);
  await first.kill();
  await eventsOf(server, first, CONNECTION, 5);

  const path = `/sandboxes/${first.sandboxId}/network/suggestion`;
  const { allowOut, denyOut, refused } = (await server.api("GET", path)).body;

  const used = [`${web.name}:443`, `${numbered.literal}:80`, `${plain.name}:${ECHO_PORT}`];
  expect(allowOut.toSorted()).toEqual(used.toSorted());
  expect(refused).toEqual([`${closed.name}:80`]);
  const second = await create({ network: { allowOut, denyOut } });
  expect(await run(second)).toEqual(results);
  expect(await outcomes(second, `http://${web.name}`, `https://${unused.name}`)).toEqual([
    "refused",
    "refused",
  ]);
  expect((await (await addTeam(server)).member("GET", path)).status).toBe(404);
});

test("the suggestion for a run with no traffic allows nothing", async ({ server, sandbox }) => {
  const { body } = await server.api("GET", `/sandboxes/${sandbox.sandboxId}/network/suggestion`);

  expect(body).toEqual({ ...only(), refused: [] });
});
