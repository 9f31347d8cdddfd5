/** What a release stored opens, whole, in this one. */
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Secret } from "e2b";
import Database from "libsql";
import { expect } from "vitest";
import { test } from "../support/fixtures.ts";

/** The dump's own key and sandboxes. */
const API_KEY = "e2b_3a33846749b6852c5eabf40b2528406473552893";
const [RUNNING, KILLED] = ["s3a3b8846b14fb211d9a64de1", "s0ac500fceccce47c4a6c2bbe"];

test("a database of version 1 keeps its keys, sandboxes and events, and takes secrets", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  await server.stop();
  const path = join(server.home.store, "glovebox.db");
  for (const suffix of ["", "-wal", "-shm"]) rmSync(path + suffix, { force: true });
  const released = new Database(path);
  released.exec(
    `PRAGMA foreign_keys = OFF; ${readFileSync(join(import.meta.dirname, "version-1.sql"), "utf8")}`,
  );
  released.close();

  await server.restart();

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
