/** What a release stored opens, whole, in this one. */
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Secret } from "e2b";
import Database from "libsql";
import { expect } from "vitest";
import { createOn, test } from "../support/fixtures.ts";
import { sh } from "../support/shell.ts";

/** Starts a server on a dump. `masterKey` is the one that its secrets were sealed with. */
async function startOn(startServer, dump: string, masterKey?: string) {
  const server = await startServer({ pool: 0 });
  await server.stop();
  const path = join(server.home.store, "glovebox.db");
  for (const suffix of ["", "-wal", "-shm"]) rmSync(path + suffix, { force: true });
  const released = new Database(path);
  released.exec(`PRAGMA foreign_keys = OFF; ${readFileSync(join(import.meta.dirname, dump), "utf8")}`);
  released.close();
  if (masterKey)
    writeFileSync(join(server.home.store, "master-key.json"), JSON.stringify({ version: 1, key: masterKey }));
  await server.restart();
  return server;
}

test("a database of version 1 keeps its keys, sandboxes and events, and takes secrets", async ({
  startServer,
}) => {
  // The dump's own key and sandboxes.
  const API_KEY = "e2b_3a33846749b6852c5eabf40b2528406473552893";
  const [RUNNING, KILLED] = ["s3a3b8846b14fb211d9a64de1", "s0ac500fceccce47c4a6c2bbe"];

  const server = await startOn(startServer, "version-1.sql");

  const get = async (route) => (await server.api("GET", route, { headers: { "X-API-Key": API_KEY } })).body;
  expect(await get("/team")).toMatchObject({ name: "default", allowPublicPreviews: true });
  expect(await get(`/sandboxes/${KILLED}`)).toMatchObject({ endReason: "killed" });
  expect(await get(`/sandboxes/${RUNNING}/events`)).toMatchObject([
    { type: "sandbox.created", data: { template: "base" } },
    { type: "command.started", data: { pid: 2 } },
    { type: "sandbox.ended" },
  ]);
  await Secret.create("after", "the upgrade", { ...server.sdk, apiKey: API_KEY });
  expect(await get("/secrets")).toMatchObject([{ name: "after" }]);
});

test("a database of version 2 keeps its secrets and policies too, and takes names and snapshots", async ({
  startServer,
}) => {
  // The dump's own keys and sandboxes.
  const apiKey = "e2b_da867397314e261d9aefd8b91fbad106e5bf16a1";
  const masterKey = "3caa22c37a6e18ccc92ac16d316c0bf58d06012d83fa38713ba1598ede5889d4";
  const [running, killed] = ["sb96cc1d7e351e8c3685dcfa3", "s1b49042d6e417fa1a89d1dcc"];

  const server = await startOn(startServer, "version-2.sql", masterKey);

  const get = async (route) => (await server.api("GET", route, { headers: { "X-API-Key": apiKey } })).body;
  expect(await get(`/sandboxes/${killed}`)).toMatchObject({ endReason: "killed" });
  expect(await get(`/sandboxes/${running}/events`)).toMatchObject([
    { type: "sandbox.created", data: { network: { policy: "closed" } } },
    { type: "command.started" },
    { type: "sandbox.ended" },
  ]);
  expect(await get("/secrets")).toMatchObject([{ name: "token" }]);
  const sandbox = await createOn(server, {
    apiKey,
    envs: { TOKEN: Secret.fill("token") },
    metadata: { "glovebox.name": "after", "glovebox.policy": "closed" },
  });
  await sandbox.createSnapshot();
  expect(await sh(sandbox, "echo $TOKEN")).toBe("glovebox-secret-7e13ee245a12854c5650ce3e");
  expect(await get("/sandboxes/after")).toMatchObject({ sandboxID: sandbox.sandboxId });
});
