/** HTTP means the same after the gate has read and rewritten it: with TLS opened, and in the clear under name rules. */
import { once } from "node:events";
import { constants, createSecureServer, createServer, type ServerHttp2Stream } from "node:http2";
import type { Socket } from "node:net";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createServer as createTlsServer } from "node:tls";
import type { Sandbox } from "e2b";
import fc from "fast-check";
import { describe, expect } from "vitest";
import { until } from "../../support/deadlines.ts";
import { MiB } from "../../support/host.ts";
import { IS_LONG_RUN, LENGTH } from "../../support/seeds.ts";
import { attempt, background, python, sh } from "../../support/shell.ts";
import { curl, dial, httpGet, node, only } from "../harness/clients.ts";
import type { MockHost } from "../harness/mock-host.ts";
import { bulkBytes, digestOf } from "../harness/pages.ts";
import { test as base } from "./fixtures.ts";

const WAYS = [
  { way: "HTTPS/1.1", isTls: true, isHttp2: false, flag: "--http1.1", protocol: "https1" },
  { way: "HTTP/1.1", isTls: false, isHttp2: false, flag: "--http1.1", protocol: "http" },
  { way: "HTTPS/2", isTls: true, isHttp2: true, flag: "--http2", protocol: "https" },
  { way: "h2c", isTls: false, isHttp2: true, flag: "--http2-prior-knowledge", protocol: "h2c" },
] as const;
type Way = (typeof WAYS)[number];

const PARTIAL_FILE = 18;
const OK = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

const test = base
  .extend("host", ({ network }) => network.host())
  .extend("guest", async ({ holder, host }) => {
    const { sandbox } = await holder({ hosts: host.name }, { network: only(host.name) });
    return sandbox;
  });

function toolsFor({ isTls, flag, protocol }: Way, host: MockHost, guest: Sandbox) {
  const [port, origin] = isTls ? [443, `https://${host.name}`] : [80, `http://${host.name}`];
  return {
    origin,
    /** For curl. */
    at: (path: string) => `${flag} '${origin}${path}'`,
    serve: () => host.serveWeb(port, protocol),
    /** `onRequest` is called with each connection once it has sent something. */
    async serveBytes(this: void, onRequest: (socket: Socket, first: Buffer) => unknown): Promise<void> {
      const onSocket = (socket: Socket) =>
        socket.on("error", () => undefined).once("data", (first) => onRequest(socket, first));
      const ALPNProtocols = protocol === "https" ? ["h2"] : undefined;
      if (isTls) await host.listen(port, createTlsServer({ ...host.identity, ALPNProtocols }, onSocket));
      else await host.serveTcp(port, (socket) => onSocket(socket).on("end", () => socket.end()));
    },
    async serveStreams(
      this: void,
      onStream: (stream: ServerHttp2Stream, path: string) => unknown,
    ): Promise<void> {
      const server = isTls ? createSecureServer(host.identity) : createServer();
      server.on("stream", (stream, headers) =>
        onStream(
          stream.on("error", () => undefined),
          headers[":path"]!,
        ),
      );
      await host.listen(port, server);
    },
    dial: () => dial(guest, `${isTls ? "OPENSSL" : "TCP"}:${host.name}:${port}`),
    /** Runs Python, in which `connect()` gives a socket and `client()` an HTTP connection. */
    python: (program: string) =>
      python(`
import contextlib, http.client, socket, ssl
context = ssl.create_default_context()
context.set_alpn_protocols(["${protocol === "https" ? "h2" : "http/1.1"}"])
def connect():
    link = socket.create_connection(("${host.name}", ${port}))
    return ${isTls ? `context.wrap_socket(link, server_hostname="${host.name}")` : "link"}
def client():
    connection = http.client.HTTPConnection("${host.name}")
    connection.sock = connect()
    return connection
${program}`),
  };
}

describe.for(WAYS)("over $way", (way) => {
  test("responses without a body leave the connection usable", async ({ host, guest }) => {
    const { serve, at } = toolsFor(way, host, guest);
    await serve();
    host.handler = ({ url }, response) => {
      if (url === "/200") response.setHeader("Content-Length", 5);
      response.writeHead(Number(url!.slice(1))).end(url === "/200" ? "hello" : undefined);
    };
    const report = "-sS -o /dev/null -w '%{response_code} %header{content-length} %{size_download},'";
    const requests = [`-I ${at("/200")}`, at("/204"), at("/304"), `-X POST ${at("/200")}`];

    const output = await sh(guest, `curl ${requests.map((args) => `${report} ${args}`).join(" --next ")}`);

    expect(output).toMatch(/^200 5 0,204 {2}0,304 {2}0,200 5? 5,$/);
    expect(host.connections).toHaveLength(1);
  });

  test("repeated headers and bytes above 127 are kept", async ({ host, guest }) => {
    const { serve, at } = toolsFor(way, host, guest);
    await serve();
    const text = Buffer.from("é€").toString("latin1");
    host.handler = async (request, response) => {
      await request.toArray();
      const body = Buffer.alloc(Number(request.url!.slice(1)), ".");
      const fields = { "Set-Cookie": ["a=1", "b=2"], "Content-Disposition": text };
      response.writeHead(200, { ...fields, "Content-Length": body.length }).end(body);
    };
    const headers = '-H "X-Twice: 1" -H "X-Twice: 2" -H "X-Text: é€" -H "Transfer-Encoding: chunked" -d a';

    for (const size of [1, 100_000]) {
      const head = await sh(guest, `curl -sS -D - -o /dev/null ${headers} ${at(`/${size}`)}`);
      expect(head).toMatch(/set-cookie: a=1\r\nset-cookie: b=2\r\n/i);
      expect(head).toMatch(/content-disposition: é€/i);
      expect(host.requests.at(-1)!.headers).toMatchObject({ "x-twice": "1, 2", "x-text": text });
    }
  });

  test("large bodies arrive whole, in both directions and both at once", async ({ host, guest }) => {
    const { serve, at } = toolsFor(way, host, guest);
    await serve();
    const size = 4 * MiB + 1;
    const digest = await digestOf(bulkBytes(size));
    const digestOfFile = (path: string) =>
      sh(guest, `echo $(wc -c < ${path}) $(sha256sum < ${path} | cut -c -64)`);

    await sh(guest, `curl -sS -o large ${at(`/bytes?size=${size}`)}`);
    expect(await digestOfFile("large")).toBe(digest);
    expect(await sh(guest, `curl -sS -T large ${at("/digest")}`)).toBe(digest);
    expect(await sh(guest, `cat large | curl -sS -T - ${at("/digest")}`)).toBe(digest);
    const expecting = `-H "Expect: 100-continue" --expect100-timeout 600 -T large ${at("/digest")}`;
    expect(await sh(guest, `curl -sS ${expecting}`)).toBe(digest);

    host.handler = (request, response) => request.pipe(response);
    await sh(guest, `curl -sS -T large -o echoed ${at("/")}`);
    expect(await digestOfFile("echoed")).toBe(digest);
  });

  test("a side that does not read holds up the other, and leaving frees the host", async ({
    host,
    guest,
  }) => {
    const { serve, at } = toolsFor(way, host, guest);
    await serve();
    let [sent, closed] = [0, 0];
    host.handler = ({ method }, response) => {
      response.on("close", () => closed++);
      if (method !== "GET") return undefined;
      const source = Readable.from(bulkBytes(1024 * MiB), { objectMode: false });
      return pipeline(
        source.on("data", ({ length }) => (sent += length)),
        response,
      );
    };
    const download = await background(guest, `curl -sS ${at("/")} | sleep 600`);
    const upload = await background(guest, `exec curl -sS -H Expect: -T - ${at("/")} < /dev/zero`);
    const progress = async () =>
      `${sent} ${await sh(guest, `sleep 0.3; grep -m 1 char /proc/${upload.pid}/io`)}`;

    await until("both requests", () => host.requests.length === 2 && sent > 0);
    await until("both to stall", async () => (await progress()) === (await progress()));

    expect(sent).toBeLessThan(64 * MiB);
    expect(Number((await progress()).split(" ").at(-1))).toBeLessThan(64 * MiB);
    await Promise.all([download.kill(), upload.kill()]);
    await sh(guest, "pkill curl || true");
    // A host that reads nothing learns of nothing.
    await expect.poll(() => closed).toBeGreaterThan(0);
  });

  test("a client that stops waiting frees the host", async ({ host, guest }) => {
    const { serve, at } = toolsFor(way, host, guest);
    await serve();
    host.handler = ({ url }, response) => url === "/begun" && response.write("begun");
    const silent = await background(guest, `exec curl -sSN ${at("/silent")}`);
    const begun = await background(guest, `exec curl -sSN ${at("/begun")}`);
    await until("both requests", () => host.requests.length === 2 && begun.stdout === "begun");

    await Promise.all([silent.kill(), begun.kill()]);

    await expect.poll(() => host.openConnections).toBe(0);
  });

  test("an answer that comes during an upload arrives", async ({ host, guest }) => {
    const { serve, at } = toolsFor(way, host, guest);
    await serve();
    host.handler = (request, response) =>
      request.once("data", () => response.writeHead(413).end("too large"));

    const reply = await curl(guest, `-H Expect: -T - ${at("/")} < /dev/zero`);

    expect(reply).toMatchObject({ status: 413, body: "too large" });
  });

  test("malformed bytes from either side end only their connection", async ({ server, host, guest }) => {
    const tools = toolsFor(way, host, guest);
    const frame = (type: number, flags: number, id: number, payload: string) =>
      `\0\0${String.fromCharCode(payload.length, type, flags)}\0\0\0${String.fromCharCode(id)}${payload}`;
    const fields = `\x83\x87\x84\x41${String.fromCharCode(host.name.length)}${host.name}`;
    const request = way.isHttp2
      ? `PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n${frame(4, 0, 0, "")}${frame(1, 4, 1, fields)}${frame(0, 1, 1, "body")}`
      : `POST / HTTP/1.1\r\nHost: ${host.name}\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\nA: b\r\n\r\n`;
    const responses = way.isHttp2
      ? [
          frame(4, 0, 0, "") +
            frame(1, 4, 1, "\x88") +
            frame(0, 0, 1, "body") +
            frame(1, 5, 1, "\0\x01a\x01b"),
        ]
      : [
          "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\nA: b\r\n\r\n",
          "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 4\r\n\r\nbody",
          "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nbody",
          `HTTP/1.1 000 \x01\r\nContent-Length: 0\r\n\r\n${OK}`,
          OK + OK,
        ];
    const damaged = (texts: string[]) =>
      fc.sample(
        fc
          .tuple(
            fc.constantFrom(...texts),
            fc.noBias(fc.nat(9999)),
            fc.nat(3),
            fc.uint8Array({ maxLength: 3 }),
          )
          .map(([text, place, dropped, added]) => {
            const [bytes, at] = [Buffer.from(text, "latin1"), place % text.length];
            return Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + dropped)]);
          }),
        { seed: 443, numRuns: 30 * LENGTH },
      );
    const whole = responses.map((text) => Buffer.from(text, "latin1"));
    const answers = [...whole, ...damaged(responses)];
    const requests = [...answers.map(() => Buffer.from(request, "latin1")), ...damaged([request])];
    let count = 0;
    await tools.serveBytes((socket) => socket.end(answers[count++] ?? whole[0]));
    const program = `
from concurrent.futures import ThreadPoolExecutor
def send(request):
    with contextlib.suppress(OSError), connect() as link:
        link.settimeout(0.5)
        link.sendall(bytes.fromhex(request))
        while link.recv(65536): pass
list(ThreadPoolExecutor(16).map(send, ${JSON.stringify(requests.map((bytes) => bytes.toString("hex")))}))`;

    await sh(guest, tools.python(program));

    await expect.poll(() => count).toBeGreaterThan(whole.length);
    await expect.poll(() => host.openConnections).toBe(0);
    expect(server.running).toBe(true);
    expect(server.log()).not.toContain("the gate failed");
  });
});

describe.for(WAYS.filter(({ isHttp2 }) => !isHttp2))("over $way alone", (way) => {
  test("HTTP/1.0, closing and pipelining clients are served", async ({ host, guest }) => {
    const tools = toolsFor(way, host, guest);
    await tools.serve();
    host.handler = ({ url }, response) => response.write("<", () => response.end(`${url}>`));
    const closing = `GET /c HTTP/1.1\r\nHost: ${host.name}\r\nConnection: close\r\n\r\n`;
    const readAll = (requests: string) =>
      sh(
        guest,
        tools.python(
          `link = connect(); link.sendall(b${JSON.stringify(requests)}); print(link.makefile().read())`,
        ),
      );

    expect(await readAll(`GET /old HTTP/1.0\r\nHost: ${host.name}\r\n\r\n`)).toMatch(/\n\n<\/old>$/);
    const all = await readAll(httpGet(host.name, "/a") + httpGet(host.name, "/b") + closing);
    expect(all.match(/\/\w>/g)).toEqual(["/a>", "/b>", "/c>"]);
  });

  test("a body may end by closing, and one that is cut short shows it", async ({ host, guest }) => {
    const { serveBytes, at } = toolsFor(way, host, guest);
    const answers = {
      "/closed": "HTTP/1.0 200 OK\r\n\r\nall of it",
      "/small": "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\npart",
      "/large": "HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\npart",
      "/chunked": "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n",
    };
    await serveBytes((socket, first) => socket.end(answers[String(first).split(" ")[1] as "/closed"]));

    expect(await curl(guest, at("/closed"))).toMatchObject({ exitCode: 0, body: "all of it" });
    for (const path of ["/small", "/large", "/chunked"])
      expect([PARTIAL_FILE, 52, 56]).toContain((await curl(guest, at(path))).exitCode);
  });

  test("a reset does not pass for the end of a body", async ({ host, guest }) => {
    const { serveBytes, at } = toolsFor(way, host, guest);
    await serveBytes((socket) => socket.write("HTTP/1.0 200 OK\r\n\r\npart"));
    const command = await background(guest, `curl -sN ${at("/")}; echo " $?"`);
    await expect.poll(() => command.stdout).toBe("part");

    host.connections[0].resetAndDestroy();

    expect((await command.wait()).stdout).toMatch(/^part (18|56)\n$/);
  });

  test("an upload that is cut short shows it", async ({ host, guest }) => {
    const tools = toolsFor(way, host, guest);
    await tools.serve();
    const ends: boolean[] = [];
    host.handler = (request) => request.resume().on("close", () => ends.push(request.complete));

    for (const rest of ["Content-Length: 9\r\n\r\npart", "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"]) {
      const [link, before] = [await tools.dial(), host.requests.length];
      await link.send(`PUT / HTTP/1.1\r\nHost: ${host.name}\r\n${rest}`);
      await until("the request", () => host.requests.length > before);
      await link.hangUp();
    }

    await expect.poll(() => ends).toEqual([false, false]);
  });

  test("a client that reads only after its upload gets an early answer", async ({ host, guest }) => {
    const tools = toolsFor(way, host, guest);
    await tools.serveBytes((socket, first) => {
      const connection = String(first).split(" ")[1].slice(1);
      socket.write(`HTTP/1.1 413 Large\r\nConnection: ${connection}\r\nContent-Length: 2\r\n\r\nno`);
    });
    const program = `
for kind in ["keep-alive", "close"]:
    connection = client()
    connection.request("PUT", "/" + kind, bytes(${24 * MiB}))
    response = connection.getresponse()
    print(response.status, response.read().decode())`;

    expect(await sh(guest, tools.python(program))).toBe("413 no\n413 no");
  });

  test("an idle connection lasts until the host closes it", async ({ host, guest }) => {
    const tools = toolsFor(way, host, guest);
    const hinted = OK.replace("\r\n", "\r\nKeep-Alive: timeout=1\r\n");
    await tools.serveBytes((socket) => {
      socket.write(hinted);
      socket.once("data", () => socket.end(OK));
    });
    const link = await tools.dial();

    await link.ask(httpGet(host.name), "Keep-Alive: timeout=1");
    await link.ask(httpGet(host.name), "ok");

    await link.closed();
    expect(host.connections).toHaveLength(1);
  });
});

describe.for(WAYS.filter(({ isHttp2 }) => isHttp2))("over $way alone", (way) => {
  const CUTS: Record<string, (stream: ServerHttp2Stream) => void> = {
    "/error": (stream) => stream.destroy(new Error("failed")),
    "/no-error": (stream) => stream.destroy(),
    "/cancel": (stream) => stream.close(constants.NGHTTP2_CANCEL),
    "/session": (stream) => stream.session!.destroy(),
  };

  test("a response that is cut short shows it", async ({ host, guest }) => {
    const { serveStreams, at } = toolsFor(way, host, guest);
    await serveStreams((stream, path) => {
      if (path === "/at-once") return stream.close(constants.NGHTTP2_ENHANCE_YOUR_CALM);
      stream.respond({ ":status": 200 }, { waitForTrailers: true });
      return stream.write("part", () => CUTS[path](stream));
    });

    for (const path of Object.keys(CUTS))
      expect([path, (await curl(guest, at(path))).exitCode]).toEqual([path, expect.toBeOneOf([18, 92])]);
    expect((await curl(guest, at("/at-once"))).stderr).toContain("ENHANCE_YOUR_CALM");
  });

  test("an upload that is cut short shows it", async ({ host, guest }) => {
    const { serveStreams, origin } = toolsFor(way, host, guest);
    const codes: number[] = [];
    await serveStreams((stream) => {
      // Had the upload ended cleanly, this would close the stream with no error.
      stream.once("data", () => stream.respond({ ":status": 200 }, { endStream: true }));
      stream.on("close", () => codes.push(stream.rstCode));
    });
    const program = `
      import { once } from "node:events";
      import { connect } from "node:http2";
      const session = connect("${origin}");
      const cuts = [(stream) => stream.destroy(new Error()), (stream) => stream.destroy(), () => process.exit()];
      for (const cut of cuts) {
        const stream = session.request({ ":method": "PUT" }).on("error", () => {});
        stream.write("part");
        await once(stream, "response");
        cut(stream);
      }`;

    await node(guest, program);

    await expect.poll(() => codes).toEqual(Array(3).fill(constants.NGHTTP2_CANCEL));
  });

  test("after GOAWAY a response is finished, and the next request gets a new connection", async ({
    host,
    guest,
  }) => {
    const { serveStreams, at, origin } = toolsFor(way, host, guest);
    // Within HTTP/2's first window, so that the host can finish however much the gate chooses to take.
    const size = 65_000;
    // Only now and then does the end of the connection overtake the last frames.
    const count = IS_LONG_RUN ? 200 : 3;
    await serveStreams((stream) => {
      stream.respond({ ":status": 200 });
      stream.end(Buffer.alloc(size));
      stream.session!.close();
    });

    const sizes = await attempt(guest, `curl -sS -o '#1' -w '%{size_download} ' ${at(`/[1-${count}]`)}`);
    expect(sizes).toMatchObject({ exitCode: 0, stdout: `${size} `.repeat(count) });
    expect(host.connections).toHaveLength(count);

    // This client reads nothing until the host has gone.
    const program = `
      import { existsSync } from "node:fs";
      import { connect } from "node:http2";
      import { setTimeout as sleep } from "node:timers/promises";
      const stream = connect("${origin}", { settings: { initialWindowSize: 1024 } }).request().pause();
      while (!existsSync("gone")) await sleep(20);
      console.log(Buffer.concat(await stream.toArray()).length);
      process.exit();`;
    const output = node(guest, program);
    await expect
      .poll(() => host.connections.map(({ writable }) => writable))
      .toEqual(Array(count + 1).fill(false));
    await guest.files.write("gone", "");
    expect(await output).toBe(String(size));
  });

  test("streams are independent, and cancelling one frees it at the host", async ({ host, guest }) => {
    const { serveStreams, origin } = toolsFor(way, host, guest);
    let cancelled: Promise<unknown> | undefined;
    await serveStreams(async (stream, path) => {
      stream.respond({ ":status": 200 });
      if (path === "/endless") return void (cancelled = once(stream, "aborted"));
      await cancelled;
      stream.end(path);
    });
    const program = `
      import { once } from "node:events";
      import { connect } from "node:http2";
      const session = connect("${origin}");
      const endless = session.request({ ":path": "/endless" });
      await once(endless, "response");
      const bodies = Array.from({ length: 150 }, (_, n) => session.request({ ":path": "/" + n }).toArray());
      endless.close(8);
      console.log((await Promise.all(bodies)).join(""));
      session.close();`;

    expect(await node(guest, program)).toBe(Array.from({ length: 150 }, (_, n) => `/${n}`).join(""));
    expect(host.connections).toHaveLength(1);
  });
});
