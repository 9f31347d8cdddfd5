/** An allowed name must not carry traffic for another, as it could where many names share one address. */
import { expect } from "vitest";
import { curl, dial, exchange, httpGet, lookUp, node, only, outcomes } from "./harness/clients.ts";
import { test as base } from "./harness/fixtures.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

const HIDDEN = "hidden.test";

const test = base
  .extend("front", ({ network }) => echoSite(network, { aliases: [HIDDEN] }))
  .extend("client", ({ front, create }) => create({ network: only(front.name) }));

const hostsSeenBy = ({ requests }) => requests.map(({ host }) => host);

test.for([443, 8443])("another name in SNI is refused on port %i", async (port, { front, client }) => {
  await front.serveWeb(8443, "https");

  const fronted = `--connect-to ::${front.name}: https://${HIDDEN}:${port}`;
  expect(await outcomes(client, fronted, `https://${front.name}:${port}`)).toEqual(["refused", "reached"]);

  expect(hostsSeenBy(front)).toEqual([expect.stringContaining(front.name)]);
});

test("SNI is read from a hello that comes in pieces", async ({ front, client }) => {
  const program = `
    import { connect as connectTcp } from "node:net";
    import { Duplex } from "node:stream";
    import { setTimeout as sleep } from "node:timers/promises";
    import { connect } from "node:tls";
    const record = (body) => Buffer.concat([Buffer.from([22, 3, 1, body.length >> 8, body.length & 255]), body]);
    for (const servername of ["${HIDDEN}", "${front.name}"]) {
      const tcp = connectTcp({ host: "${front.name}", port: 443, noDelay: true });
      let isFirst = true;
      const socket = new Duplex({
        read() {},
        async write(bytes, _, done) {
          if (!isFirst) return tcp.write(bytes, done);
          isFirst = false;
          const records = Buffer.concat([record(bytes.subarray(5, 50)), record(bytes.subarray(50))]);
          for (const [from, to] of [[0, 1], [1, 60], [60]]) tcp.write(records.subarray(from, to)), await sleep(30);
          done();
        },
      });
      tcp.on("data", (bytes) => socket.push(bytes)).on("close", () => socket.push(null)).on("error", () => {});
      console.log(await new Promise((resolve) =>
        connect({ socket, servername }, () => resolve("reached")).on("error", () => resolve("refused"))));
      tcp.destroy();
    }`;

  expect(await node(client, program)).toBe("refused\nreached");
});

test("TLS with no name is refused, since the server would pick one", async ({ front, client }) => {
  await lookUp(client, front.name);

  expect(await outcomes(client, `-H 'Host: ${HIDDEN}' https://${front.address}`)).toEqual(["refused"]);
  expect(front.requests).toEqual([]);
});

test.for([80, 8080])("another name in Host is refused on port %i", async (port, { front, client }) => {
  await front.serveWeb(8080, "http");

  const { isRefused, body } = await curl(client, `-H 'Host: ${HIDDEN}' http://${front.name}:${port}`);

  expect(isRefused).toBe(true);
  expect(body).toContain(HIDDEN);
  expect(front.requests).toEqual([]);
});

test("every request on a kept-alive connection is checked", async ({ front, client }) => {
  const line = await dial(client, `TCP:${front.name}:80`);
  await line.ask(httpGet(front.name), front.greeting);
  await line.ask(httpGet(front.name), front.greeting);

  await line.ask(httpGet(HIDDEN), "403");

  expect(hostsSeenBy(front)).toEqual([front.name, front.name]);
  expect(front.connections).toHaveLength(1);
});

test("a denied name is refused in Host too, where all else is allowed", async ({ front, create }) => {
  const line = await dial(await create({ network: { denyOut: [HIDDEN] } }), `TCP:${front.name}:80`);
  await line.ask(httpGet(front.name), front.greeting);

  await line.ask(httpGet(HIDDEN), "403");

  expect(hostsSeenBy(front)).toEqual([front.name]);
});

test.for<[string, (front: string) => string]>([
  ["pipelined behind an allowed one", (front) => httpGet(front) + httpGet(HIDDEN)],
  ["in absolute form", (front) => httpGet(front, `http://${HIDDEN}/`)],
  ["in Host beside an allowed absolute form", (front) => httpGet(HIDDEN, `http://${front}/`)],
  ["behind a user name", (front) => httpGet(front, `http://${front}@${HIDDEN}/`)],
  ["in a second Host", (front) => httpGet(`${front}\r\nHost: ${HIDDEN}`)],
  ["after an empty line", () => `\r\n${httpGet(HIDDEN)}`],
  ["with an unusual method", () => httpGet(HIDDEN).replace("GET", "PROPFIND")],
  ["with a very long path", () => httpGet(HIDDEN, `/${"x".repeat(12_000)}`)],
  ["with spare spaces", () => httpGet(HIDDEN, " /")],
  ["with bare line feeds", () => httpGet(HIDDEN).replaceAll("\r", "")],
  ["in HTTP/1.0", () => httpGet(HIDDEN).replace("1.1", "1.0")],
  ["by CONNECT", (front) => `CONNECT ${HIDDEN}:443 HTTP/1.1\r\nHost: ${front}\r\n\r\n`],
  [
    "after an upgrade that was not granted",
    (front) => httpGet(`${front}\r\nConnection: Upgrade\r\nUpgrade: websocket`) + httpGet(HIDDEN),
  ],
])("a request for another name %s does not arrive", async ([, requestFor], { network, create }) => {
  // A raw server, so that nothing depends on how strict a parser is.
  const front = network.host();
  let arrived = "";
  await front.serveTcp(80, (socket) => {
    socket.on("end", () => socket.end());
    socket.on("data", (bytes) => {
      arrived += bytes;
      socket.write("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone");
    });
  });
  const client = await create({ network: only(front.name) });

  const line = await dial(client, `TCP:${front.name}:80`);
  await line.send(requestFor(front.name));
  await Promise.race([line.closed(), expect.poll(line.received).toContain("HTTP/1.")]);

  expect((await curl(client, `http://${front.name}`)).body).toBe("done");
  expect(arrived).not.toContain(HIDDEN);
});

test("every stream of HTTP/2 in the clear is checked", async ({ front, client }) => {
  await front.serveWeb(8080, "h2c");
  const program = `
    import { once } from "node:events";
    import { connect } from "node:http2";
    const session = connect("http://${front.name}:8080");
    for (const host of ["${front.name}", "${HIDDEN}", "${front.name}"]) {
      const [headers] = await once(session.request({ ":authority": host + ":8080" }).resume(), "response");
      console.log(headers[":status"]);
    }
    const both = session.request({ ":authority": "${front.name}:8080", host: "${HIDDEN}" }).resume();
    await once(both, "close").catch(() => {});
    session.destroy();`;

  expect(await node(client, program)).toBe("200\n403\n200");
  expect(JSON.stringify(front.requests)).not.toContain(HIDDEN);
});

test("an allowed name sent to another address is carried to its own", async ({ network, front, client }) => {
  const other = await network.site({ identity: front.identity });

  for (const scheme of ["http", "https"]) {
    expect((await curl(client, `--connect-to ::${other.address}: ${scheme}://${front.name}`)).body).toBe(
      front.greeting,
    );
  }
  expect(other.connections).toEqual([]);
});

test("a second allowed name on a kept-alive connection is not sent to the first one's host", async ({
  network,
  front,
  create,
}) => {
  const second = await network.site();
  const line = await dial(await create({ network: only(front.name, second.name) }), `TCP:${front.name}:80`);
  await line.ask(httpGet(front.name), front.greeting);

  await line.ask(httpGet(second.name), "HTTP/1.1");

  expect(hostsSeenBy(front)).toEqual([front.name]);
});

test("a protocol with no name passes only where this sandbox looked the name up", async ({
  front,
  client,
  create,
}) => {
  const neighbour = await create({ network: only(front.name) });

  expect(await exchange(neighbour, front.name, ECHO_PORT)).toBe("ping");

  expect(await exchange(client, front.address, ECHO_PORT)).toBe("");
  expect(front.connections).toHaveLength(1);
});
