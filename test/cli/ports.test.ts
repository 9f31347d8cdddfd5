/** `glovebox forward`, `glovebox link` and `glovebox team`. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { get } from "node:http";
import { type AddressInfo, connect, createServer } from "node:net";
import { buffer } from "node:stream/consumers";
import type { Sandbox } from "e2b";
import { expect, onTestFinished } from "vitest";
import { until } from "../support/deadlines.ts";
import { createOn, test } from "../support/fixtures.ts";
import type { TestServer } from "../support/server.ts";
import { background, python, serves } from "../support/shell.ts";
import { glovebox, launch } from "./launcher.ts";

/** Greets at once, and echoes only after the client has ended its side. */
async function serveEcho(sandbox: Sandbox, port: number): Promise<void> {
  const program = `
import socket
listener = socket.create_server(("127.0.0.1", ${port}))
open("/tmp/listening", "w")
while True:
    with listener.accept()[0] as client:
        client.sendall(b"hello ")
        client.sendall(client.makefile("rb").read())`;
  await (await background(sandbox, python(program))).disconnect();
  await until("the echo server", () => sandbox.files.exists("/tmp/listening"));
}

async function forward(server: TestServer, sandbox: Sandbox, ports: string) {
  const child = launch(server.home, ["forward", sandbox.sandboxId, ports]);
  const closed = once(child, "close");
  onTestFinished(async () => {
    child.kill();
    await closed;
  });
  const said = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"] as const)
    child[stream].on("data", (text) => (said[stream] += text));
  await until("forward to listen", () => said.stdout.endsWith("\n") || child.exitCode !== null);
  expect(said.stdout, said.stderr).toMatch(/^127\.0\.0\.1:\d+\n$/);
  return { port: Number(said.stdout.split(":")[1]), said, closed };
}

const exchange = (port: number, data: string | Buffer) => buffer(connect(port, "127.0.0.1").end(data));

async function occupyPort() {
  const holder = createServer();
  await once(holder.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void holder.close());
  return { holder, port: (holder.address() as AddressInfo).port };
}

test("forward carries bytes both ways across a half-close, and ends with the sandbox", async ({
  server,
  sandbox,
}) => {
  await serveEcho(sandbox, 5432);
  const { port, closed } = await forward(server, sandbox, "0:5432");
  const data = randomBytes(8 << 20);

  const reply = await exchange(port, data);
  await sandbox.kill();

  expect(reply.equals(Buffer.concat([Buffer.from("hello "), data]))).toBe(true);
  expect(await closed).toEqual([0, null]);
});

test("a closed port is reported, and forward keeps listening", async ({ server, sandbox }) => {
  const { port, said } = await forward(server, sandbox, "0:5432");

  await expect(buffer(connect(port, "127.0.0.1"))).rejects.toMatchObject({ code: "ECONNRESET" });
  await expect
    .poll(() => said.stderr.trim().split("\n"))
    .toEqual([expect.any(String), expect.stringContaining("5432")]);

  await serveEcho(sandbox, 5432);
  expect(String(await exchange(port, "again"))).toBe("hello again");
});

test("the local port is the sandbox's, or a free one if that is taken and none was named", async ({
  server,
  sandbox,
}) => {
  const { holder, port } = await occupyPort();
  await serveEcho(sandbox, port);

  const elsewhere = await forward(server, sandbox, String(port));
  expect(String(await exchange(elsewhere.port, "there"))).toBe("hello there");
  expect(await glovebox(server.home, ["forward", sandbox.sandboxId, `${port}:${port}`])).toMatchObject({
    status: 125,
    stderr: expect.stringContaining("in use"),
  });

  await once(holder.close(), "close");
  expect((await forward(server, sandbox, String(port))).port).toBe(port);
});

test("forward outlasts a restart of the server", async ({ startServer }) => {
  const server = await startServer({ pool: 0 });
  const sandbox = await createOn(server);
  await serveEcho(sandbox, 5432);
  const { port } = await forward(server, sandbox, "0:5432");

  await server.stop();
  await expect(buffer(connect(port, "127.0.0.1"))).rejects.toMatchObject({ code: "ECONNRESET" });
  await server.restart();

  expect(String(await exchange(port, "again"))).toBe("hello again");
});

/** The status of a preview's URL. Node does not resolve names under `localhost`. */
async function statusOf(server: TestServer, url: string): Promise<number> {
  const { host, pathname, search } = new URL(url);
  const request = get(server.url + pathname + search, { agent: false, headers: { host } });
  const [response] = await once(request, "response");
  return response.resume().statusCode;
}

async function serveFiles(sandbox: Sandbox): Promise<void> {
  await background(sandbox, "python3 -m http.server 8000");
  await until("the web server", () => serves(sandbox, 8000));
}

test("a link opens a private preview until it is removed", async ({ server, create }) => {
  const sandbox = await create({ network: { allowPublicTraffic: false } });
  await serveFiles(sandbox);
  const link = (command: string, ...args: string[]) =>
    glovebox(server.home, ["link", command, sandbox.sandboxId, ...args]);

  const url = (await link("create", "8000", "--expires-in", "600")).stdout.trim();

  const [{ linkID, expiresAt }] = JSON.parse((await link("ls", "--json")).stdout);
  expect(Date.parse(expiresAt) - Date.now()).toBeLessThanOrEqual(600_000);
  expect((await link("ls")).stdout).toContain(`${linkID}  8000  ${expiresAt}  ${url}`);
  expect(await statusOf(server, url)).toBeLessThan(400);
  await link("rm", linkID);
  expect([401, 403]).toContain(await statusOf(server, url));
});

test("team set turns public previews off and on", async ({ server, sandbox }) => {
  await serveFiles(sandbox);
  const url = `http://${sandbox.getHost(8000)}/`;

  await glovebox(server.home, ["team", "set", "--public-previews", "off"]);
  expect([401, 403]).toContain(await statusOf(server, url));

  await glovebox(server.home, ["team", "set", "--public-previews", "on"]);
  expect(await statusOf(server, url)).toBe(200);
});

test.for([
  ["forward absent 80", "not found"],
  ["forward ID 0", "1 to 65535"],
  ["forward ID localhost:80:80", "LOCAL:PORT"],
  ["link create ID 80 --expires-in 1h", "no unit"],
  ["link rm ID ..", "not a name or an id"],
  ["team set --public-previews maybe", '"on" or "off"'],
] as const)("%s is refused, and harms nothing", async ([words, mention], { server, sandbox }) => {
  const result = await glovebox(server.home, words.replace("ID", sandbox.sandboxId).split(" "));

  expect(result).toMatchObject({ status: 125, stdout: "", stderr: expect.stringContaining(mention) });
  expect(await sandbox.isRunning()).toBe(true);
});
