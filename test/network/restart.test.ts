/** No server means no network, and the next server enforces what the last one acknowledged. */
import { expect } from "vitest";
import { createOn } from "../support/fixtures.ts";
import { background, sh } from "../support/shell.ts";
import { curl, dial, exchange, lookUp, only, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import { addTeam } from "./harness/policies.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

test.for(["crash", "stop"] as const)(
  "rules of every layer outlive a %s",
  async (end, { network, startServer }) => {
    const sites = await Promise.all(Array.from({ length: 4 }, () => echoSite(network)));
    const [allowed, byCeiling, byPolicy, byOwn] = sites.map(({ name }) => name);
    const server = await startServer();
    const team = await addTeam(server);
    await team.setCeiling({ denyOut: [byCeiling] });
    await team.putPolicy("mine", { denyOut: [byPolicy] });
    const sandbox = await createOn(server, { apiKey: team.apiKey, metadata: { "glovebox.policy": "mine" } });
    await sandbox.updateNetwork({ denyOut: [byOwn] });

    await server[end]();
    await server.restart();

    const urls = sites.map(({ name }) => `https://${name}`);
    expect(await outcomes(sandbox, ...urls)).toEqual(["reached", "refused", "refused", "refused"]);
    expect(await exchange(sandbox, allowed, ECHO_PORT)).toBe("ping");
  },
);

test("a crash ends open connections, and a program that retries gets through again", async ({
  network,
  startServer,
}) => {
  const site = await echoSite(network);
  const server = await startServer();
  const sandbox = await createOn(server, { network: only(site.name) });
  await (await dial(sandbox, `TCP:${site.name}:${ECHO_PORT}`)).ask("ping\n");
  await background(sandbox, `while sleep 0.05; do curl -s https://${site.name}; done`);
  await expect.poll(() => site.requests.length).toBeGreaterThan(0);

  await server.crash();
  await expect.poll(() => site.openConnections).toBe(0);
  const before = site.requests.length;
  await server.restart();

  await expect.poll(() => site.requests.length).toBeGreaterThan(before + 1);
  await expect.poll(() => sh(sandbox, "pgrep socat || true")).toBe("");
});

test("an address that a program kept from before a restart leads to its name", async ({
  network,
  startServer,
}) => {
  const [allowed, refused] = [await network.site(), await network.site()];
  const server = await startServer();
  const sandbox = await createOn(server, { network: only(allowed.name) });
  const [[address], [standIn]] = [await lookUp(sandbox, allowed.name), await lookUp(sandbox, refused.name)];

  await server.crash();
  await server.restart();

  expect((await curl(sandbox, `--connect-to ::${address}: https://${allowed.name}`)).body).toBe(
    allowed.greeting,
  );
  expect(await outcomes(sandbox, `--connect-to ::${standIn}: http://${refused.name}`)).toEqual(["refused"]);
  expect(refused.connections).toEqual([]);
});
