/** A connection through the gate behaves as TCP does, and the sandbox's own loopback is left alone. */
import { once } from "node:events";
import type { Socket } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect } from "vitest";
import { until } from "../support/deadlines.ts";
import { MiB } from "../support/host.ts";
import { attempt, background, python, serves, sh, waitFor } from "../support/shell.ts";
import { curl, dial, exchange, only, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import { bulkBytes, digestOf } from "./harness/pages.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

const PORT = 9000;
/** Far more than all the socket buffers on the way can hold. */
const FLOOD_BYTES = 192 * MiB;
const BUFFERED_AT_MOST = 96 * MiB;

const digestFile = (path: string) => `echo $(stat -c %s ${path}) $(sha256sum < ${path} | cut -d' ' -f1)`;

/** The value at which a count stops growing. */
async function levelOf(count: () => number): Promise<number> {
  for (let before = 0; ; before = count(), await sleep(300)) {
    if (before > 0 && count() === before) return before;
  }
}

describe.for([
  { label: "with no policy", rulesFor: () => undefined },
  { label: "under an allowlist", rulesFor: only },
])("$label", ({ rulesFor }) => {
  const allowing = (...hosts: string[]) => ({ network: rulesFor(...hosts) });

  test("a server may answer after the client has ended", async ({ network, create }) => {
    const host = network.host();
    await host.serveTcp(PORT, (socket) => {
      let heard = "";
      socket.on("data", (bytes) => (heard += bytes)).on("end", () => socket.end(`heard [${heard}]`));
    });
    const sandbox = await create(allowing(host.name));

    // The last two could still turn out to be HTTP and TLS when they end.
    for (const words of ["ping", "", "GE", "\x16"]) {
      expect(await exchange(sandbox, host.name, PORT, words)).toBe(`heard [${words}]`);
    }
  });

  test("a server may speak first, end, and still be written to", async ({ network, create }) => {
    const host = network.host();
    let heard: Promise<string> | undefined;
    await host.serveTcp(PORT, (socket) => (heard = text(socket.end("220 ready"))));
    const program = `
import socket
link = socket.create_connection(("${host.name}", ${PORT}))
print(link.makefile().read())
link.sendall(b"last words")`;

    expect(await sh(await create(allowing(host.name)), python(program))).toBe("220 ready");
    expect(await heard).toBe("last words");
  });

  test("a server's reset arrives as a reset", async ({ network, create }) => {
    const host = network.host();
    await host.serveTcp(PORT, (socket) => socket.once("data", () => socket.resetAndDestroy()));
    const program = `
import socket
link = socket.create_connection(("${host.name}", ${PORT}))
link.sendall(bytes(64))
link.recv(1)`;

    const { stderr } = await attempt(await create(allowing(host.name)), python(program));

    expect(stderr).toContain("ConnectionResetError");
  });

  test("large transfers arrive whole, down and up", async ({ network, create }) => {
    const size = 4 * MiB + 1;
    const [site, expected] = [await echoSite(network), await digestOf(bulkBytes(size))];
    await site.serveWeb(8080, "h2c");
    const sandbox = await create(allowing(site.name));

    for (const origin of [
      `http://${site.name}`,
      `https://${site.name}`,
      `--http2-prior-knowledge http://${site.name}:8080`,
    ]) {
      await sh(sandbox, `curl -fsS -o copy ${origin}/bytes?size=${size}`);
      expect(await sh(sandbox, digestFile("copy")), origin).toBe(expected);
      expect(await sh(sandbox, `curl -fsS -T - ${origin}/digest < copy`), origin).toBe(expected);
    }
    await sh(sandbox, `socat -t 60 - TCP:${site.name}:${ECHO_PORT} < copy > echoed`);
    expect(await sh(sandbox, digestFile("echoed"))).toBe(expected);
  });

  test("a client that does not read holds back its server, and nothing else", async ({ network, create }) => {
    let offered = 0;
    const site = await network.site();
    const flood = await network.site({
      handler: (_request, response) =>
        Readable.from(bulkBytes(FLOOD_BYTES), { objectMode: false })
          .on("data", (chunk) => (offered += chunk.length))
          .pipe(response),
    });
    const sandbox = await create(allowing(site.name, flood.name));
    const reader = await background(sandbox, `curl -fsS http://${flood.name} | (${waitFor("go")}; wc -c)`);

    expect(await levelOf(() => offered)).toBeLessThan(BUFFERED_AT_MOST);
    expect(await outcomes(sandbox, `https://${site.name}`)).toEqual(["reached"]);

    await sandbox.files.write("go", "");
    expect(Number((await reader.wait()).stdout)).toBe(FLOOD_BYTES);
  });

  test("a server that does not read holds back its client, and nothing else", async ({ network, create }) => {
    const site = await network.site();
    let sink: Socket | undefined;
    await site.serveTcp(PORT, (socket) => (sink = socket));
    const sandbox = await create(allowing(site.name));
    const program = `
import contextlib, socket
link = socket.create_connection(("${site.name}", ${PORT}), timeout=0.5)
sent = 0
with contextlib.suppress(TimeoutError):
    while sent < ${FLOOD_BYTES}: sent += link.send(bytes(65536))
print(sent)`;

    const sent = Number(await sh(sandbox, python(program)));

    expect(sent).toBeLessThan(BUFFERED_AT_MOST);
    expect(await outcomes(sandbox, `https://${site.name}`)).toEqual(["reached"]);
    expect(await digestOf(await until("the connection", () => sink))).toMatch(new RegExp(`^${sent} `));
  });

  test("two hundred connections at once keep their bytes apart", async ({ network, create }) => {
    const site = await echoSite(network);
    const program = `
import socket
links = [socket.create_connection(("${site.name}", ${ECHO_PORT})) for _ in range(200)]
for n, link in enumerate(links): link.sendall(b"\\0%d\\n" % n)
print(sum(link.makefile().readline() == "\\0%d\\n" % n for n, link in enumerate(links)))`;

    expect(await sh(await create(allowing(site.name)), python(program))).toBe("200");
    await expect.poll(() => site.openConnections).toBe(0);
  });

  test("a port where nothing listens fails, and is not called a refusal", async ({ network, create }) => {
    const host = network.host();
    const sandbox = await create(allowing(host.name));

    expect(await exchange(sandbox, host.name, PORT)).toBe("");
    const { status, isRefused } = await curl(sandbox, `http://${host.name}`);
    expect(status).toBeOneOf([0, 502]);
    expect(isRefused).toBe(false);
  });
});

test("killing a sandbox closes its connections", async ({ network, sandbox }) => {
  const site = await echoSite(network);
  await (await dial(sandbox, `TCP:${site.name}:${ECHO_PORT}`)).ask("ping");
  const closed = once(site.connections[0]!, "close").catch(() => undefined);

  await sandbox.kill();

  await closed;
  expect(site.openConnections).toBe(0);
});

test("a program sees the address that it dialled as its peer", async ({ network, sandbox }) => {
  for (const range of ["public", "public6"] as const) {
    const { address } = await network.site({ range });
    const program = `import socket\nprint(*socket.create_connection(("${address}", 443)).getpeername()[:2])`;

    expect(await sh(sandbox, python(program))).toBe(`${address} 443`);
  }
});

test.for(["127.0.0.1", "0.0.0.0", "::"])(
  "a server on %s gets local connections, and none meant for another host",
  async (address, { network, sandbox }) => {
    const site = network.host();
    await site.serveWeb(8000, "http");
    await sandbox.files.write("index.html", "my own");
    await background(sandbox, `python3 -m http.server --bind ${address} 8000`);
    await expect.poll(() => serves(sandbox, 8000)).toBe(true);

    for (const local of [
      "localhost",
      "127.0.0.1",
      "0.0.0.0",
      ...(address === "::" ? ["[::1]", "127.1.2.3"] : []),
    ]) {
      expect((await curl(sandbox, `http://${local}:8000`)).body, local).toBe("my own");
    }
    expect((await curl(sandbox, `http://${site.name}:8000`)).body).toBe(site.greeting);
  },
);

test("loopback works with the network shut, and a closed port there is refused by the kernel", async ({
  create,
}) => {
  const sandbox = await create({ allowInternetAccess: false });
  const program = `
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("0.0.0.0", 5000))
udp.sendto(b"datagram", ("127.0.0.1", 5000))
for port in 53, 80, 443: socket.create_server(("127.0.0.1", port))
print(udp.recv(100).decode())`;
  await background(sandbox, "python3 -m http.server 8000");

  await expect.poll(() => serves(sandbox, 8000)).toBe(true);
  expect(await sh(sandbox, python(program), { user: "root" })).toBe("datagram");
  expect(await curl(sandbox, "http://localhost:8001")).toMatchObject({ exitCode: 7 });
});

test.for(["public", "public6"] as const)(
  "UDP to a %s address gives an error, not silence",
  async (range, { network, sandbox }) => {
    const site = await network.site({ range });
    const datagrams: Buffer[] = [];
    (await network.internet.bindUdp(site.address, 443)).on("message", (bytes) => datagrams.push(bytes));
    const program = `
import socket
family, kind, _, _, target = socket.getaddrinfo("${site.name}", 443, type=socket.SOCK_DGRAM)[0]
udp = socket.socket(family, kind)
try:
    udp.connect(target)
    udp.send(b"hello")
    udp.recv(1)
except OSError: print("error")`;

    expect(await sh(sandbox, python(program))).toBe("error");
    expect(await sh(sandbox, `curl -fsS --http3 https://${site.name}`)).toBe(site.greeting);
    expect(datagrams).toEqual([]);
  },
);
