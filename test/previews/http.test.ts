import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { until } from "../support/deadlines.ts";
import { accessTokenOf, test } from "../support/fixtures.ts";
import { background, python } from "../support/shell.ts";
import { PORTS, startApp } from "./apps.ts";
import { makeCertificate } from "./certificates.ts";
import { doorOf, echoed, NAVIGATION, Preview, script, scriptedHeaders } from "./client.ts";

const MIB = 2 ** 20;

test("a request reaches an app on either loopback address, as it was sent", async ({ server, sandbox }) => {
  await startApp(sandbox);
  const path = "//a/../b%2f?x=1+2&&y=%zz&";

  for (const port of [PORTS.http, PORTS.ipv6]) {
    const preview = Preview.of(server, sandbox, port);
    const { body } = await preview.visit(path, { method: "PUT", body: "héllo", headers: { "x-MiXed": "1" } });

    expect(body).toMatchObject({ method: "PUT", url: path, body: "héllo" });
    expect(body.rawHeaders).toContain("x-MiXed");
    expect(body.headers).toMatchObject({
      host: preview.host,
      "x-forwarded-host": preview.host,
      "x-forwarded-proto": "http",
      "x-forwarded-for": "127.0.0.1",
    });
  }
});

test("a body keeps its framing whatever the method", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const hidden = "GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n";
  const padding = Object.fromEntries(Array.from({ length: 2100 }, (_, index) => [`x${index}`, ""]));
  const framings: Record<string, string>[] = [
    { ...padding, "Content-Length": String(hidden.length) },
    { "Transfer-Encoding": "chunked" },
    { "Content-Length": String(hidden.length), Connection: "content-length" },
    { "Content-Length": String(hidden.length), Expect: "100-continue" },
  ];

  for (const headers of framings)
    expect((await preview.visit("/", { headers, body: hidden })).body.body).toBe(hidden);
  const [empty] = await once(preview.raw(`POST / HTTP/1.1\r\nHost: ${preview.host}\r\n\r\n`), "data");

  expect(String(empty)).toMatch(/^HTTP\/1.1 200/);
  expect(await preview.state()).toMatchObject({ requests: 5 });
});

test("a response keeps its status, repeated headers and bytes", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox), PORTS.scripted);
  const disposition = Buffer.from('attachment; filename="日本.txt"').toString("latin1");

  const reply = await preview.visit(
    scriptedHeaders(
      "Set-Cookie: a=1",
      "Set-Cookie: b=2",
      `Content-Disposition: ${disposition}`,
      "Keep-Alive: x",
    ),
  );

  expect(reply).toMatchObject({ status: 200, body: "ok" });
  expect(reply.headers).toMatchObject({ "set-cookie": ["a=1", "b=2"], "content-disposition": disposition });
  expect(reply.headers["keep-alive"]).not.toBe("x");
  expect(await preview.visit(script("HTTP/1.0 404 Nope\r\n\r\nuntil the end"))).toMatchObject({
    status: 404,
    body: "until the end",
  });
  expect(await preview.status(script("HTTP/1.1 103 Hint\r\n\r\nHTTP/1.1 304 Same\r\n\r\n"))).toBe(304);
  const head = await preview.visit(script("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"), {
    method: "HEAD",
  });
  expect(head).toMatchObject({ status: 200, headers: { "content-length": "9" } });
});

test("bodies stream both ways at once", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const bytes = randomBytes(16 * MIB);

  const request = preview.begin("/echo", { method: "POST" });
  request.write("first");
  const [response] = await once(request, "response");
  const chunks = response[Symbol.asyncIterator]();
  expect(String((await chunks.next()).value)).toBe("first");
  request.end(bytes);

  const rest: Buffer[] = [];
  for await (const chunk of chunks) rest.push(chunk);
  expect(Buffer.concat(rest).equals(bytes)).toBe(true);
});

test("an app may refuse an upload before it has all arrived", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));

  const request = preview.begin("/refuse", { method: "POST" });
  request.write("the start");
  const [response] = await once(request, "response");
  await once(request.end(Buffer.alloc(16 * MIB)), "finish");

  expect(response.statusCode).toBe(413);
});

test("an app that answers and then resets the connection is still heard", async ({ server, sandbox }) => {
  const preview = Preview.of(server, sandbox, 8000);
  const closesWithInputUnread = String.raw`
import socket
listener = socket.create_server(("127.0.0.1", 8000))
while True:
    with listener.accept()[0] as client:
        client.recv(10)
        client.sendall(b"HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno")`;
  await background(sandbox, python(closesWithInputUnread));
  await expect.poll(() => preview.status()).toBe(413);

  for (const size of Array.from({ length: 20 }, (_, round) => (round % 2 ? 10 : 2 * MIB)))
    expect(await preview.status("/", { method: "POST", body: Buffer.alloc(size) })).toBe(413);
});

test("an event stream's headers come before its first event, and leaving ends it", async ({
  server,
  sandbox,
}) => {
  const preview = Preview.of(server, await startApp(sandbox));

  const events = await preview.open("/events");
  expect(events.headers["content-type"]).toBe("text/event-stream");
  await preview.visit("/emit");
  expect(String((await once(events, "data"))[0])).toBe("data: tick\n\n");
  events.destroy();

  await expect.poll(() => preview.state()).toMatchObject({ open: 0 });
});

test("a visitor who does not read holds the app back", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));

  const flood = await preview.open("/flood");
  const stalledAt = await until("the app to stall", async () => {
    const { flooded } = await preview.state();
    await sleep(200);
    return (await preview.state()).flooded === flooded && flooded;
  });
  flood.resume();

  expect(stalledAt).toBeLessThan(64 * MIB);
  await until("the app to go on", async () => (await preview.state()).flooded > stalledAt + MIB);
});

test("visitors who leave unanswered free the app's connections", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const get = (path: string, more = "") => `GET ${path} HTTP/1.1\r\nHost: ${preview.host}\r\n${more}\r\n`;
  const upgrade = "Connection: Upgrade\r\nUpgrade: other\r\n";

  const sockets = [
    preview.raw(get("/hold") + get("/hold") + get("/flood")),
    preview.raw(get("/hold", upgrade).replace("3000-", `${PORTS.ipv6}-`)),
  ];
  await expect.poll(() => preview.state()).toMatchObject({ open: 4 });
  for (const socket of sockets) socket.destroy();

  await expect.poll(() => preview.state()).toMatchObject({ open: 0 });
  const pipelinedUpgrade = preview.raw(get("/hold") + get("/", upgrade));
  await new Promise((resolve) => pipelinedUpgrade.resume().on("end", resolve).on("close", resolve));
  await expect.poll(() => preview.state()).toMatchObject({ open: 0 });
});

test("past a sandbox's connections, a request waits for one and is then refused", async ({
  server,
  sandbox,
}) => {
  const preview = Preview.of(server, await startApp(sandbox));

  const streams = await Promise.all(Array.from({ length: 256 }, () => preview.open("/events")));
  const refused = await preview.visit();
  const waiting = preview.status();
  await sleep(100);
  streams[0]!.destroy();

  expect(refused).toMatchObject({ status: 429, headers: { "retry-after": "1" } });
  expect(await waiting).toBe(200);
});

test("only so many requests wait for a connection", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const get = (more = "") => `GET / HTTP/1.1\r\nHost: ${preview.host}\r\n${more}\r\n`;
  const thirtyRequests = get().repeat(29) + get("Connection: close\r\n");
  await Promise.all(Array.from({ length: 256 }, () => preview.open("/events")));

  const replies = await Promise.all(Array.from({ length: 50 }, () => text(preview.raw(thirtyRequests))));

  expect(replies.join("").match(/HTTP\/1.1 429/g)).toHaveLength(1500);
  expect(replies.some((reply) => reply.includes("1024 more are waiting"))).toBe(true);
});

test("a connection that pipelines too many requests is closed", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const get = (path: string) => `GET ${path} HTTP/1.1\r\nHost: ${preview.host}\r\n\r\n`;
  const socket = preview.raw("");
  let received = "";
  socket.on("data", (bytes) => (received += String(bytes)));

  for (const total of [32, 64]) {
    socket.write(get("/").repeat(32));
    await expect.poll(() => received.match(/HTTP\/1.1 200/g)).toHaveLength(total);
  }
  socket.write(get("/hold").repeat(33));

  await expect.poll(() => socket.readableEnded || socket.destroyed).toBe(true);
  await expect.poll(() => preview.state()).toMatchObject({ open: 0 });
});

test("an upgrade's early bytes neither hide that its visitor left nor pile up", async ({
  server,
  sandbox,
}) => {
  const preview = Preview.of(server, await startApp(sandbox), PORTS.ipv6);
  const head = `GET /hold HTTP/1.1\r\nHost: ${preview.host}\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n`;
  const [withHead, afterHead, flooding] = [preview.raw(`${head}x`), preview.raw(head), preview.raw(head)];
  await expect.poll(() => preview.state()).toMatchObject({ open: 3 });

  withHead.destroy();
  afterHead.end("x");
  flooding.write(Buffer.alloc(MIB));

  await expect.poll(() => preview.state()).toMatchObject({ open: 0 });
});

test("an upgrade's early bytes reach the app once it has switched", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const maskedFrame = (letter: string) => `\x81\x81\0\0\0\0${letter}`;
  const socket = preview.raw(
    `GET / HTTP/1.1\r\nHost: ${preview.host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n` +
      `Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ${"A".repeat(22)}==\r\n\r\n${maskedFrame("a")}`,
  );
  let received = "";
  socket.setEncoding("latin1").on("data", (bytes) => (received += String(bytes)));

  await once(socket, "data");
  socket.write(maskedFrame("b"), "latin1");

  await expect.poll(() => received.slice(-7)).toBe("}\x81\x01a\x81\x01b");
});

test("a request that announces trailers is served without them", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));

  const reply = await text(
    preview.raw(`GET / HTTP/1.1\r\nHost: ${preview.host}\r\nTrailer: A\r\nConnection: close\r\n\r\n`),
  );

  expect(reply).toMatch(/^HTTP\/1.1 200/);
  expect(reply).not.toMatch(/trailer/i);
});

test("WebSockets and other upgrades pass, and so does an app's refusal of one", async ({
  server,
  sandbox,
}) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const scripted = Preview.of(server, sandbox, PORTS.scripted);
  const headers = { Connection: "Upgrade", Upgrade: "other" };
  const bytes = randomBytes(4 * MIB);

  const { socket, seen } = await preview.webSocket("/chat?room=1");
  expect(seen).toMatchObject({ url: "/chat?room=1", headers: { host: preview.host } });
  expect((await echoed(socket, bytes)).equals(bytes)).toBe(true);
  socket.close(4000);
  expect((await once(socket, "close"))[0]).toBe(4000);

  const switching = script("HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\nearly bytes");
  const [answer, other, head] = await once(scripted.begin(switching, { headers }).end(), "upgrade");
  expect(answer.headers.upgrade).toBe("other");
  expect(String(Buffer.concat([head, ...(await other.toArray())]))).toBe("early bytes");

  const long = await scripted.open(script("HTTP/1.1 426 No\r\n\r\n", "x".repeat(1000)), { headers });
  let received = 0;
  for await (const chunk of long) if ((received += chunk.length) > 16 * MIB) break;
  expect([long.statusCode, received > 16 * MIB]).toEqual([426, true]);
  expect(await preview.status("/", { method: "POST", headers, body: "a body" })).toBe(400);
});

test("an offer of h2c is ignored, by previews and by the API", async ({ server, sandbox }) => {
  const headers = { Connection: "Upgrade, HTTP2-Settings", Upgrade: "h2c", "HTTP2-Settings": "" };
  const api = new Preview(doorOf(server), "localhost");

  const { body } = await Preview.of(server, await startApp(sandbox)).visit("/", {
    method: "POST",
    headers,
    body: "kept",
  });
  const extended = await api.status(`/sandboxes/${sandbox.sandboxId}/timeout`, {
    method: "POST",
    headers: { ...headers, "X-API-Key": server.connection.apiKey },
    body: '{"timeout": 600}',
  });

  expect([body.body, body.headers.upgrade, extended]).toEqual(["kept", undefined, 204]);
});

test("maskRequestHost replaces the Host, and httpsPorts are dialled with TLS", async ({ server, create }) => {
  const sandbox = await create({
    network: { maskRequestHost: "localhost:${PORT}", httpsPorts: [PORTS.tls, PORTS.ipv6] },
  });
  const { cert, key } = makeCertificate();
  await sandbox.files.write("tls.pem", cert + key);
  const preview = Preview.of(server, await startApp(sandbox), PORTS.tls);
  const bytes = "x".repeat(4 * MIB);

  expect((await preview.visit()).body).toMatchObject({
    isTls: true,
    headers: { host: "localhost:3443", "x-forwarded-host": preview.host },
  });
  expect((await preview.visit("/echo", { method: "POST", body: bytes })).body === bytes).toBe(true);
  const { socket } = await preview.webSocket();
  expect(String(await echoed(socket, "over TLS"))).toBe("over TLS");
  socket.terminate();
  await expect.poll(() => preview.state()).toMatchObject({ open: 0 });
  expect((await Preview.of(server, sandbox).visit()).body.isTls).toBe(false);
  expect(await Preview.of(server, sandbox, PORTS.ipv6).visit()).toMatchObject({
    status: 502,
    body: { message: expect.stringContaining("httpsPorts") },
  });
});

test("a broken response fails its own request and no other", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const scripted = Preview.of(server, sandbox, PORTS.scripted);
  const { socket } = await preview.webSocket();
  const broken = {
    nothing: script(""),
    "not HTTP": script("SSH-2.0-OpenSSH\r\n"),
    "half a head": script("HTTP/1.1 200 OK\r\nA: b"),
    "status 0": script("HTTP/1.1 000 Zero\r\n\r\n"),
    "status 99": script("HTTP/1.1 099 Low\r\n\r\n"),
    "status 1000": script("HTTP/1.1 1000 High\r\n\r\n"),
    "a bare 101": script("HTTP/1.1 101 Go\r\n\r\n"),
    "an unasked upgrade": script("HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n"),
    "a bad name": scriptedHeaders("Bad Name: 1"),
    "a bad value": scriptedHeaders("A: \x01\x7f"),
    "two lengths": scriptedHeaders("Content-Length: 3"),
    "a length and chunks": scriptedHeaders("Transfer-Encoding: chunked"),
    "an endless header": script("HTTP/1.1 200 OK\r\nA: ", "a"),
    "endless headers": script("HTTP/1.1 200 OK\r\n", "A: b\r\n"),
    "endless hints": script("", "HTTP/1.1 103 Hint\r\n\r\n"),
  };

  for (const [name, path] of Object.entries(broken)) {
    expect(await scripted.visit(path), name).toMatchObject({
      status: 502,
      body: { error_code: "bad_response" },
    });
  }
  for (const rest of [
    "Content-Length: 9\r\n\r\nshort",
    "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\nzz\r\n",
  ])
    await expect(scripted.visit(script(`HTTP/1.1 200 OK\r\n${rest}`)), rest).rejects.toThrow(
      /aborted|hang up/,
    );
  for (const odd of [
    script("HTTP/1.1 200 \x7f\xff\r\nContent-Length: 2\r\n\r\nok"),
    script("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nbad"),
    scriptedHeaders("Trailer: A"),
  ]) {
    expect(await scripted.visit(odd)).toMatchObject({ status: 200, body: "ok" });
  }

  expect(String(await echoed(socket, "still here"))).toBe("still here");
  await expect.poll(() => preview.state()).toMatchObject({ open: 1 });
  expect(server.log()).not.toContain("a request failed");
});

test("a closed port is a 502, and for a browser a page", async ({ server, sandbox }) => {
  const preview = Preview.of(server, sandbox, PORTS.closed);

  const [reply, page] = [await preview.visit(), await preview.visit("/", { headers: NAVIGATION })];

  expect(reply).toMatchObject({
    status: 502,
    body: { sandboxId: sandbox.sandboxId, port: PORTS.closed, code: 502, error_code: "port_closed" },
  });
  expect(reply.body.message).toContain("port is not open");
  expect(page).toMatchObject({ status: 502, headers: { "cache-control": "no-store" } });
  expect(page.body).toMatch(/^<!doctype html>.*port is not open/s);
  await expect(preview.webSocket()).rejects.toThrow("502");
});

test("a sandbox's end fails what is open, and then every port is E2B's 502", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const [{ socket }, events] = [await preview.webSocket(), await preview.open("/events")];
  const waiting = preview.visit("/hold");
  await expect.poll(() => preview.state()).toMatchObject({ open: 3 });
  const ends = Promise.all([once(socket, "close"), expect(events.toArray()).rejects.toThrow("aborted")]);

  await sandbox.kill();

  await ends;
  const gone = { sandboxId: sandbox.sandboxId, message: "The sandbox was not found", code: 502 };
  expect(await waiting).toMatchObject({ status: 502, body: gone });
  expect(await preview.visit()).toMatchObject({ status: 502, body: gone });
  expect(await new Preview(preview.door, "3000-madeup.localhost").status("/health")).toBe(502);
});

test("nothing of the API answers on a preview's origin", async ({ server, create, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const other = await create();
  const attempts: Record<string, string>[] = [
    { "X-API-Key": server.connection.apiKey },
    { "X-Access-Token": accessTokenOf(sandbox) },
    {
      "E2b-Sandbox-Id": other.sandboxId,
      "E2b-Sandbox-Port": "49983",
      "X-Access-Token": accessTokenOf(other),
    },
  ];

  for (const headers of attempts) {
    for (const path of ["/health", "/v2/sandboxes", "/envs", "/files?path=/etc/passwd"])
      expect((await preview.visit(path, { headers })).body.url).toBe(path);
  }
  const preflight = await preview.visit("/", { method: "OPTIONS", headers: { Origin: "https://a.test" } });
  expect(preflight.body.method).toBe("OPTIONS");
  expect(preflight.headers).not.toHaveProperty("access-control-allow-origin");
  expect(
    (await Preview.of(server, sandbox, 49983).visit("/envs", { headers: attempts[1] })).body,
  ).toMatchObject({
    E2B_SANDBOX_ID: sandbox.sandboxId,
  });
  for (const port of [0, 65536]) expect(await Preview.of(server, sandbox, port).status()).toBe(400);
  expect(await preview.status("http://localhost/health")).toBe(400);
});

test("an app's headers reach no further than its own origin", async ({ server, sandbox }) => {
  await startApp(sandbox);
  const path = scriptedHeaders(
    "Set-Cookie: a=1; Domain=localhost; Path=/;dOmAiN = .localhost",
    "Set-Cookie: __Host-glovebox_link=x; Secure; Path=/",
    "Set-Cookie: =glovebox_link=x",
    "Cache-Control: max-age=600",
    'Clear-Site-Data: "cookies"',
    "X-Accel-Redirect: /internal",
    "Link: <a>",
    "Link: <b>",
  );
  const routing = { "E2b-Sandbox-Id": sandbox.sandboxId, "E2b-Sandbox-Port": String(PORTS.scripted) };
  const api = new Preview(doorOf(server), "127.0.0.1");

  const own = await Preview.of(server, sandbox, PORTS.scripted).visit(path);
  const routed = await api.visit(path, { headers: { ...routing, Origin: "https://a.test" } });

  expect(own.headers).toMatchObject({ "set-cookie": ["a=1; Path=/"], "cache-control": "max-age=600" });
  expect(Object.keys(own.headers).filter((name) => /clear|accel/.test(name))).toEqual([]);
  expect(routed.body).toBe("ok");
  expect(routed.headers).not.toHaveProperty("set-cookie");
  expect(routed.headers).toMatchObject({
    "cache-control": "no-store",
    "content-security-policy": "sandbox",
    "access-control-allow-origin": "*",
    link: "<a>, <b>",
  });
  expect(await api.status("/", { headers: { ...routing, "E2b-Sandbox-Port": "http" } })).toBe(400);
});
