import { join } from "node:path";
import Database from "libsql";
import { expect } from "vitest";
import { test } from "../support/fixtures.ts";
import { sh } from "../support/shell.ts";

const post = (server, key, fields) =>
  server.api("POST", "/v2/sandboxes", {
    json: { templateID: "base", ...fields },
    headers: { "Idempotency-Key": key },
  });

test("a repeat gets the same sandbox, and another key a new one", async ({ create }) => {
  const first = await create({ idempotencyKey: "repeat", envs: { A: "1" } });
  await first.files.write("a", "first");

  const repeat = await create({ idempotencyKey: "repeat", envs: { A: "1" } });
  const other = await create({ idempotencyKey: "other", envs: { A: "1" } });

  expect(repeat.sandboxId).toBe(first.sandboxId);
  expect(await sh(repeat, "cat a")).toBe("first");
  expect(other.sandboxId).not.toBe(first.sandboxId);
});

test("concurrent repeats make one sandbox", async ({ server, create }) => {
  const before = (await server.status()).sandboxes;

  // The disk size keeps it from the pool, so the first create is still under way when the rest arrive.
  const repeats = Array.from({ length: 10 }, () => create({ idempotencyKey: "race", diskSizeMB: 100 }));

  expect(new Set((await Promise.all(repeats)).map(({ sandboxId }) => sandboxId)).size).toBe(1);
  expect(await server.status()).toMatchObject({ sandboxes: before + 1 });
});

test("other parameters under the same key are a conflict", async ({ server }) => {
  await post(server, "conflict", { timeout: 600, envVars: { A: "1" } });

  for (const fields of [
    { timeout: 601, envVars: { A: "1" } },
    { timeout: 600, envVars: { A: "2" } },
  ]) {
    expect(await post(server, "conflict", fields)).toMatchObject({
      status: 409,
      body: { code: 409, error_code: "idempotency_request_mismatch" },
    });
  }
});

test("the order of fields makes no difference", async ({ server }) => {
  const first = await post(server, "order", { timeout: 600, metadata: { a: "1", b: "2" } });
  const repeat = await post(server, "order", { metadata: { b: "2", a: "1" }, timeout: 600 });

  expect(repeat).toMatchObject({ status: 201, body: first.body });
});

test("a refused create does not use up its key", async ({ server }) => {
  expect(await post(server, "refused", { templateID: "unknown" })).toMatchObject({ status: 404 });

  expect(await post(server, "refused")).toMatchObject({ status: 201 });
});

test("a repeat after the sandbox has ended does not make another", async ({ server, create }) => {
  const sandbox = await create({ idempotencyKey: "ended" });
  await sandbox.kill();
  const before = (await server.status()).sandboxes;

  await create({ idempotencyKey: "ended" }).catch(() => {});

  expect(await server.status()).toMatchObject({ sandboxes: before });
});

test("a key is free again after a day", async ({ server }) => {
  const first = await post(server, "daily", {});
  const database = new Database(join(server.home.store, "glovebox.db"));
  database.exec("PRAGMA busy_timeout = 30000");
  database.exec("UPDATE sandboxes SET started_at = started_at - 86400000 WHERE idempotency_key = 'daily'");
  database.close();

  const second = await post(server, "daily", { timeout: 100 });

  expect(second.status).toBe(201);
  expect(second.body.sandboxID).not.toBe(first.body.sandboxID);
});
