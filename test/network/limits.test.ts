import { expect } from "vitest";
import { MiB } from "../support/host.ts";
import { attempt, failureOf, python, sh } from "../support/shell.ts";
import { curl, dial, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import { eventsOf } from "./harness/ledger.ts";
import { addTeam } from "./harness/policies.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

const limited = (name: string, value: number | string) => ({
  metadata: { [`glovebox.${name}`]: String(value) },
});

/** Opens connections one by one and keeps them open. Gives how many of them worked. */
async function countConnections(sandbox, address: string, tries: number): Promise<number> {
  const program = `
import contextlib, socket
links = []
for _ in range(${tries}):
    with contextlib.suppress(ConnectionError):
        link = socket.create_connection(("${address}", ${ECHO_PORT}))
        link.sendall(b"\\0")
        if link.recv(1): links.append(link)
print(len(links))`;
  return Number(await sh(sandbox, python(program)));
}

test("a connection over the limit is refused until another closes", async ({ network, create }) => {
  const site = await echoSite(network);
  const sandbox = await create(limited("maxConnections", 2));
  const lines = [
    await dial(sandbox, `TCP:${site.name}:${ECHO_PORT}`),
    await dial(sandbox, `TCP:${site.name}:${ECHO_PORT}`),
  ];
  for (const line of lines) await line.ask("ping\n");

  const { isRefused, body } = await curl(sandbox, `http://${site.name}`);
  expect(isRefused).toBe(true);
  expect(body).toMatch(/connections/i);
  expect(await outcomes(await create(), `http://${site.name}`)).toEqual(["reached"]);

  await lines[0].hangUp();
  await expect.poll(() => outcomes(sandbox, `http://${site.name}`)).toEqual(["reached"]);
  await lines[1].ask("still here\n");
});

test("512 connections is the default and the most", async ({ network, sandbox, create }) => {
  const site = await echoSite(network);

  expect(await countConnections(sandbox, site.address, 530)).toBe(512);
  expect((await failureOf(create(limited("maxConnections", 513)))).message).toContain("512");
});

test("the lowest limit of all layers holds", async ({ network, server, create }) => {
  const site = await echoSite(network);
  const team = await addTeam(server);
  await team.setCeiling({ limits: { connections: 5 } });
  await team.putPolicy("few", { limits: { connections: 3 } });
  const countWith = async (metadata: Record<string, string>) =>
    countConnections(await create({ apiKey: team.apiKey, metadata }), site.address, 8);

  expect(await countWith({ "glovebox.maxConnections": "7" })).toBe(5);
  expect(await countWith({ "glovebox.maxConnections": "7", "glovebox.policy": "few" })).toBe(3);
  expect(await countWith({ "glovebox.maxConnections": "2", "glovebox.policy": "few" })).toBe(2);
});

test("bandwidth is shared by all connections, in both directions", async ({ network, create }) => {
  const site = await network.site();
  const sandbox = await create(limited("maxBytesPerSecond", MiB));
  const down = (scheme: string) => `curl -fsS ${scheme}://${site.name}/bytes?size=${MiB} | wc -c`;
  const up = (scheme: string) =>
    `head -c ${MiB} /dev/zero | curl -fsS -T - ${scheme}://${site.name}/digest | cut -d' ' -f1`;

  const started = performance.now();
  const sizes = await sh(
    sandbox,
    `${down("http")} & ${down("https")} & ${up("http")} & ${up("https")} & wait`,
  );

  expect(sizes.split("\n").map(Number)).toEqual([MiB, MiB, MiB, MiB]);
  // Four seconds' worth, less a first burst. A limit for each direction would take two at most.
  expect(performance.now() - started).toBeGreaterThan(2500);
});

test.for([
  ["download", (name: string) => `curl -fsS -o /dev/null https://${name}/bytes?size=${64 * MiB}`],
  ["upload", (name: string) => `head -c 64M /dev/zero | curl -fsS -T - http://${name}/digest`],
] as const)(
  "the total cuts a long %s, and refuses what follows",
  async ([, transfer], { network, server, create }) => {
    const site = await network.site();
    const sandbox = await create(limited("maxTotalBytes", 2 * MiB));

    expect((await attempt(sandbox, transfer(site.name))).exitCode).not.toBe(0);

    const [{ verdict, sentBytes, receivedBytes }] = await eventsOf(server, sandbox, "network.connection");
    expect(verdict).toBe("cut");
    expect(sentBytes + receivedBytes).toBeGreaterThan(MiB);
    expect(sentBytes + receivedBytes).toBeLessThan(3 * MiB);
    expect(await curl(sandbox, `http://${site.name}`)).toMatchObject({
      isRefused: true,
      body: expect.stringMatching(/bytes/i),
    });
  },
);

test("the total adds up across connections and updates, until it is raised or cleared", async ({
  network,
  server,
  create,
}) => {
  const site = await network.site();
  const sandbox = await create(limited("maxTotalBytes", 2.5 * MiB));
  const fetchOne = async () =>
    (await attempt(sandbox, `curl -fs -o /dev/null http://${site.name}/bytes?size=${MiB}`)).exitCode === 0;
  const update = (json: object) => server.api("PUT", `/sandboxes/${sandbox.sandboxId}/network`, { json });

  expect([await fetchOne(), await fetchOne(), await fetchOne()]).toEqual([true, true, false]);
  await sandbox.updateNetwork({});
  expect(await fetchOne()).toBe(false);

  await update({ limits: { totalBytes: 4.25 * MiB } });
  expect([await fetchOne(), await fetchOne()]).toEqual([true, false]);
  await update({ limits: null });
  expect(await fetchOne()).toBe(true);
});

test.for([
  ["maxConnections", "many"],
  ["maxBytesPerSecond", "0"],
  ["maxTotalBytes", "-1"],
])("%s=%s is refused by name", async ([name, value], { create }) => {
  expect((await failureOf(create(limited(name, value)))).message).toContain(name);
});
