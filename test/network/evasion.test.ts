/** Ways around a limit or a rule that depend on when, or through whom, a sandbox says something. */
import { once } from "node:events";
import { TLSSocket } from "node:tls";
import { expect } from "vitest";
import { createOn } from "../support/fixtures.ts";
import { attempt, python, sh } from "../support/shell.ts";
import { curl, dial, exchange, httpGet, lookUp, only } from "./harness/clients.ts";
import { MockDns } from "./harness/dns.ts";
import { test } from "./harness/fixtures.ts";
import { eventsOf } from "./harness/ledger.ts";
import { addTeam } from "./harness/policies.ts";
import { startHttpProxy } from "./mocks/proxies.ts";

const PORT = 4222;

test("bytes that are sent while the gate dials are counted", async ({ network, server, sandbox }) => {
  const host = network.host();
  await host.serveTcp(PORT, (socket) => socket.resume().on("end", () => socket.end()));
  const program = `
import socket
for _ in range(10):
    with socket.create_connection(("${host.name}", ${PORT})) as link:
        for size in 2, 100, 300_000: link.sendall(bytes(size))
        link.shutdown(socket.SHUT_WR)
        link.recv(1)`;

  await sh(sandbox, python(program));

  const events = await eventsOf(server, sandbox, "network.connection", 10);
  expect(events.map(({ sentBytes }) => sentBytes)).toEqual(Array(10).fill(300_102));
});

test("a connection counts for as long as its host holds it, though the program has reset it", async ({
  network,
  create,
}) => {
  const host = network.host();
  let [open, mostOpen] = [0, 0];
  await host.serveTcp(PORT, (socket) => {
    mostOpen = Math.max(mostOpen, ++open);
    socket.pause().once("close", () => open--);
  });
  const sandbox = await create({ metadata: { "glovebox.maxConnections": "2" } });
  const program = `
import contextlib, socket, struct
for _ in range(6):
    with contextlib.suppress(OSError), socket.create_connection(("${host.address}", ${PORT}), 0.3) as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        while True: link.sendall(bytes(2**20))`;

  await sh(sandbox, python(program));

  // A host that is not reading cannot see the resets that come ten seconds on, so one more round is let pass.
  expect(mostOpen).toBeGreaterThanOrEqual(2);
  expect(mostOpen).toBeLessThanOrEqual(4);
});

test("an upload that is cut reaches its host as a reset", async ({ network, sandbox }) => {
  const host = network.host();
  await host.serveTcp(PORT, (socket) => socket.write("hello\n") && socket.resume());
  const line = await dial(sandbox, `TCP:${host.name}:${PORT}`);
  await expect.poll(line.received).toBe("hello\n");
  const ending = once(host.connections[0], "end");

  await Promise.all([
    expect(ending).rejects.toMatchObject({ code: "ECONNRESET" }),
    sandbox.updateNetwork({ allowInternetAccess: false }),
  ]);
});

test("a connection on which no one has spoken is cut too", async ({ network, server, sandbox }) => {
  const host = network.host();
  await host.serveTcp(PORT, () => undefined);
  const line = await dial(sandbox, `TCP:${host.name}:${PORT}`);
  await expect.poll(() => host.connections).toHaveLength(1);

  await sandbox.updateNetwork({ allowInternetAccess: false });

  await line.closed();
  expect(await eventsOf(server, sandbox, "network.connection")).toMatchObject([
    { host: host.name, verdict: "cut" },
  ]);
});

test("TLS that follows a server's greeting passes for the allowed name only", async ({ network, create }) => {
  const host = network.host({ aliases: ["neighbour.test"] });
  await host.serveTcp(PORT, (socket) => {
    socket.write("INFO\r\n");
    const secure = new TLSSocket(socket, { isServer: true, ...host.identity }).on("error", () => undefined);
    secure.once("secure", () => secure.end("welcome"));
  });
  const sandbox = await create({ network: only(host.name) });
  const greet = (name) => `
import socket, ssl
link = socket.create_connection(("${host.name}", ${PORT}))
link.recv(6)
print(ssl.create_default_context().wrap_socket(link, server_hostname="${name}").recv(7).decode())`;

  expect(await sh(sandbox, python(greet(host.name)))).toBe("welcome");
  expect((await attempt(sandbox, python(greet("neighbour.test")))).stderr).toMatch(/ConnectionReset|EOF/);
});

test("a proxy that takes whole URLs is asked for no other host or port", async ({ network, startServer }) => {
  const proxy = await startHttpProxy(network, network.host({ range: "private" }));
  const site = await network.site();
  const server = await startServer({ flags: ["--proxy", `http://${proxy.address}`, "--proxy-dns"] });
  const sandbox = await createOn(server, { network: only(`${site.name}:80`) });

  for (const request of [httpGet(`${site.name}:8080`), httpGet(site.name, "*@other.test/")])
    expect(await exchange(sandbox, site.name, 80, request)).toMatch(/^HTTP\/1.1 421/);
  expect(await curl(sandbox, `http://${site.name}:80/`)).toMatchObject({ status: 200 });
  expect(proxy.targets).toEqual([`http://${site.name}/`]);
});

test("the answer of a team's resolver satisfies the sandbox's rules, and not the ceiling", async ({
  network,
  server,
  create,
}) => {
  const [real, impostor] = [network.host(), network.host()];
  for (const host of [real, impostor]) await host.serveTcp(PORT, (socket) => socket.resume().end(host.name));
  const resolver = await MockDns.start(network.internet, "11.53.0.9");
  resolver.set(real.name, [impostor.address]);
  const team = await addTeam(server);
  const sandbox = await create({
    apiKey: team.apiKey,
    network: { ...only(real.name), dnsServers: [resolver.address] },
  });
  await sandbox.files.write("/etc/resolv.conf", `nameserver ${resolver.address}\n`, { user: "root" });
  expect(await exchange(sandbox, real.name, PORT, "\0")).toBe(impostor.name);

  await team.setCeiling(only(real.name, resolver.address));

  expect(await lookUp(sandbox, real.name)).toEqual([impostor.address]);
  expect(await exchange(sandbox, real.name, PORT, "\0")).toBe("");
  expect(impostor.connections).toHaveLength(1);
});

test("a flood of refusals is counted in the ledger, and not listed", async ({ server, create }) => {
  const sandbox = await create({ allowInternetAccess: false });
  await sh(sandbox, python(`import socket\nfor n in range(1500): socket.gethostbyname(f"n{n}.test")`));

  await sandbox.kill();

  const { body } = await server.api("GET", `/sandboxes/${sandbox.sandboxId}/events?nextToken=1002`);
  const counted = body.reduce((sum, { data }) => sum + (data.count ?? 0), 0);
  const listed = 1000 + body.filter(({ type }) => type === "network.lookup_refused").length;
  expect(counted).toBeGreaterThan(0);
  expect(listed + counted).toBe(1500);
});

test("a name under localhost is the sandbox's own, whatever the rules", async ({ create }) => {
  expect(await lookUp(await create({ allowInternetAccess: false }), "app.localhost")).toEqual([
    "127.0.0.1",
    "::1",
  ]);
});

test("a template takes eight policies, and no more", async ({ server }) => {
  const team = await addTeam(server);
  const statuses = [];
  for (let count = 0; count < 9; count++) {
    await team.putPolicy(`p${count}`, { denyOut: ["*:25"] });
    statuses.push((await team.member("PUT", `/policies/p${count}/templates/base`)).status);
  }

  expect(statuses).toEqual([...Array(8).fill(204), 400]);
});
