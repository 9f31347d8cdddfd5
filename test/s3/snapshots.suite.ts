/** Snapshots at rest in a bucket. */
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Sandbox } from "e2b";
import { expect } from "vitest";
import { readConnection } from "../../src/connection.ts";
import { glovebox, temporaryHome } from "../cli/launcher.ts";
import { createOn } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { BUCKET, KEYS } from "../support/s3.ts";
import { sh } from "../support/shell.ts";
import { test } from "./fixtures.ts";

test("a snapshot reaches the bucket despite a wrong key and an outage, starts from there, and leaves nothing", async ({
  s3,
  front,
  prefix,
  network,
  startServer,
}) => {
  const keysFile = join(network.folder, "keys");
  const writeKeys = (secret: string) =>
    writeFileSync(keysFile, `aws_access_key_id = ${KEYS.accessKeyId}\naws_secret_access_key = ${secret}\n`, {
      mode: 0o600,
    });
  writeKeys("canary-wrong");
  const store = `s3://${BUCKET}/${prefix}?endpoint=${front.endpoint}`;
  const server = await startServer({ flags: ["--blob-store", store, "--blob-store-credentials", keysFile] });
  const sandbox = await createOn(server);
  const digest = await sh(
    sandbox,
    "head -c 3M /dev/urandom > data; echo plain-marker > note; sha256sum data",
  );
  const snapshot = () =>
    server.api("POST", `/sandboxes/${sandbox.sandboxId}/snapshots`, { json: { durable: true } });

  const refused = await snapshot();
  expect(refused).toMatchObject({ status: 503, body: { error_code: "blob_store_unavailable" } });
  expect(refused.body.message).toMatch(/will be tried again.*SignatureDoesNotMatch/);
  await sh(sandbox, "echo later > more");

  await server.stop();
  writeKeys(KEYS.secretAccessKey);
  front.setDown(true);
  await server.restart();
  const unreached = await snapshot();
  expect(unreached.body.message).toMatch(/The blob store s3:.* failed: the connection failed/);
  expect(await sh(sandbox, "cat more")).toBe("later");

  front.setDown(false);
  const ids: string[] = [refused.body.buildID, unreached.body.buildID];
  for (const id of ids)
    await expect.poll(async () => (await server.api("GET", `/snapshots/${id}`)).body.durable).toBe(true);
  const keys = await s3.keys(prefix);
  expect(keys).not.toEqual([]);
  for (const key of keys) expect((await s3.get(prefix + key)).includes("plain-marker")).toBe(false);
  expect(readdirSync(server.home.blobs)).toEqual([]);

  await sandbox.kill();
  await server.stop();
  for (const id of readdirSync(server.home.layers)) rmSync(join(server.home.layers, id), { recursive: true });
  await server.restart();
  const copy = await Sandbox.create(ids[1]!, server.sdk);
  expect(await sh(copy, "sha256sum data; cat more")).toBe(`${digest}\nlater`);

  await copy.kill();
  for (const id of ids) expect((await server.api("DELETE", `/snapshots/${id}`)).status).toBe(204);
  await expect.poll(() => s3.keys(prefix)).toEqual([]);
  const remembered = readFileSync(join(server.home.store, "last-options.json"), "utf8");
  expect(server.log() + remembered + refused.body.message).not.toMatch(/canary(?!-bucket)/i);
});

test("a server in the background has the keys of the variables, and shows them nowhere", async ({
  s3,
  prefix,
}) => {
  const home = temporaryHome();
  const store = `s3://${BUCKET}/${prefix}?endpoint=${s3.bucketAt("").endpoint}`;
  const env = {
    AWS_ACCESS_KEY_ID: KEYS.accessKeyId,
    AWS_SECRET_ACCESS_KEY: KEYS.secretAccessKey,
    AWS_SESSION_TOKEN: "",
  };
  const started = await glovebox(home, ["start", "--port", "0", "--pool", "0", "--blob-store", store], {
    env,
  });
  expect(started.status, started.stderr).toBe(0);
  const { url, apiKey, pid } = readConnection(home, 0)!;
  const post = (path: string, json: object) =>
    send("POST", url + path, { json, headers: { "X-API-Key": apiKey } });

  const { sandboxID } = (await post("/sandboxes", { templateID: "base" })).body;
  expect((await post(`/sandboxes/${sandboxID}/snapshots`, { durable: true })).body.durable).toBe(true);

  expect(await s3.keys(prefix)).not.toEqual([]);
  const files = [`/proc/${pid}/cmdline`, home.log, join(home.store, "last-options.json")];
  expect(started.stderr + files.map((path) => readFileSync(path, "utf8")).join()).not.toMatch(
    /canary(?!-bucket)/i,
  );
});
