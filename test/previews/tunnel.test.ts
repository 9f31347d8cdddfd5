import { randomBytes } from "node:crypto";
import type { Sandbox } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { accessTokenOf } from "../support/fixtures.ts";
import type { TestServer } from "../support/server.ts";
import { PORTS, startApp } from "./apps.ts";
import { doorOf, Preview } from "./client.ts";

const UPGRADE = { Connection: "Upgrade", Upgrade: "glovebox-tcp" };

const apiOf = (server: TestServer) => new Preview(doorOf(server), "localhost");
const pathTo = ({ sandboxId }: Sandbox, port: number) => `/sandboxes/${sandboxId}/ports/${port}/tunnel`;

test("a tunnel carries bytes, the first and the last too", async ({ server, create }) => {
  const sandbox = await startApp(await create({ network: { allowPublicTraffic: false } }));
  const head =
    `GET ${pathTo(sandbox, PORTS.echo)} HTTP/1.1\r\nHost: localhost\r\nX-API-Key: ${server.connection.apiKey}\r\n` +
    "Connection: Upgrade\r\nUpgrade: glovebox-tcp\r\n\r\n";

  for (const text of ["", "early", randomBytes(8 * 2 ** 20).toString("latin1")]) {
    const socket = apiOf(server).raw(head + text);
    const received = Buffer.concat(await socket.end().toArray()).toString("latin1");

    expect(received.slice(0, 12)).toBe("HTTP/1.1 101");
    expect(received.slice(received.indexOf("\r\n\r\n") + 4) === `${text}bye`).toBe(true);
  }
});

test("the operator may open a tunnel, and it ends with either end", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const operator = server.operatorOf();
  const open = () => apiOf(server).tunnel(sandbox, PORTS.echo, operator);
  const [first, second] = [await open(), await open()];
  await expect.poll(() => preview.state()).toMatchObject({ open: 2 });

  first.resetAndDestroy();
  await expect.poll(() => preview.state()).toMatchObject({ open: 1 });
  const closed = new Promise((resolve) => second.on("error", resolve).on("close", resolve).resume());
  await sandbox.kill();

  await closed;
});

test("a tunnel that cannot open is refused in JSON", async ({ server, sandbox }) => {
  const key = { "X-API-Key": server.connection.apiKey };
  const refusalOf = async (port: number, headers: Record<string, string>) => {
    const { status, body } = await apiOf(server).visit(pathTo(sandbox, port), { headers });
    return `${status} ${body.error_code}`;
  };

  expect(await refusalOf(PORTS.closed, { ...UPGRADE, ...key })).toBe("502 port_closed");
  expect(await refusalOf(70000, { ...UPGRADE, ...key })).toBe("400 invalid_argument");
  expect(await refusalOf(80, key)).toBe("400 invalid_argument");
  expect(await refusalOf(80, { ...UPGRADE, ...key, Upgrade: "websocket" })).toBe("400 invalid_argument");
  expect(await refusalOf(80, UPGRADE)).toBe("401 unauthenticated");
  expect(await refusalOf(80, { ...UPGRADE, "X-API-Key": accessTokenOf(sandbox) })).toBe(
    "401 unauthenticated",
  );
  expect((await server.api("GET", "/openapi.json")).body.paths).toHaveProperty([
    "/sandboxes/{sandboxID}/ports/{port}/tunnel",
    "get",
    "responses",
    "101",
  ]);
});
