/** What a release stored opens, whole, in this one. */
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Sandbox, Secret } from "e2b";
import Database from "libsql";
import { expect } from "vitest";
import { unpackedPath } from "../../src/images/layers.ts";
import { openTemplates } from "../../src/images/templates.ts";
import { Passes } from "../../src/teams/passes.ts";
import { glovebox } from "../cli/launcher.ts";
import { temporaryFolder } from "../images/folders.ts";
import { buildTinyTemplate } from "../images/tiny-template.ts";
import { createOn, test } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import type { TestServer } from "../support/server.ts";
import { sh } from "../support/shell.ts";

/** Starts a server on a dump. `masterKey` is the one that its secrets were sealed with. `prepare` stops the server. */
async function startOn(
  startServer,
  dump: string,
  masterKey?: string,
  prepare = (first: TestServer) => first.stop(),
) {
  const server = await startServer({ pool: 0 });
  await prepare(server);
  const path = join(server.home.store, "glovebox.db");
  for (const suffix of ["", "-wal", "-shm"]) rmSync(path + suffix, { force: true });
  // The earlier releases had none. A later dump has its keys and other files beside it.
  rmSync(join(server.home.store, "ledger-key.json"));
  const beside = join(import.meta.dirname, dump.replace(".sql", ".json"));
  const files = existsSync(beside) ? JSON.parse(readFileSync(beside, "utf8")) : {};
  for (const [name, content] of Object.entries<string>(files))
    writeFileSync(join(server.home.root, name), content);
  const released = new Database(path);
  released.exec(`PRAGMA foreign_keys = OFF; ${readFileSync(join(import.meta.dirname, dump), "utf8")}`);
  // Nor has a dump its build of `base`, whose id differs from one machine to the next.
  const base = await openTemplates(server.home).find("base");
  released.prepare("UPDATE sandboxes SET image_id = ? WHERE template = 'base'").run(base!.id);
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

test("a database of version 3 keeps the snapshots and paused sandboxes that rest on an imported template", async ({
  startServer,
}) => {
  // The dump's own keys, paused sandbox and layers.
  const apiKey = "e2b_1c525c6998ba75c969f1da86e002e821bf0dd320";
  const masterKey = "f918aaac933b61220bdc7b76f8a01b9f56253834615c8f7c0a3b70b5e725a311";
  const paused = "sdcf55e26f00c42edd1a8974a";
  const [templateLayer, changesLayer] = ["y67e690437945ad2d07296820", "ybd30d9be55ce6539d49d7126"];
  const images = temporaryFolder();
  const tiny = await buildTinyTemplate(images);

  // A dump has no files, so its sandbox gets another's disk.
  const server = await startOn(startServer, "version-3.sql", masterKey, async (first) => {
    const donor = await createOn(first);
    await donor.files.write("/home/user/own", " own");
    await first.api("POST", `/sandboxes/${donor.sandboxId}/pause`, { json: { memory: false } });
    await first.stop();
    const { lanes, layers } = first.home;
    renameSync(join(lanes, "container", donor.sandboxId), join(lanes, "container", paused));
    execFileSync("cp", ["-a", unpackedPath(images, tiny), join(layers, templateLayer)]);
    mkdirSync(join(layers, changesLayer));
    writeFileSync(join(layers, changesLayer, "note"), " note");
  });

  const sdk = { ...server.sdk, apiKey };
  expect(await sh(await Sandbox.create("imported", sdk), "cat /build /note")).toBe(`${tiny.mark} note`);
  expect(await sh(await Sandbox.connect(paused, sdk), "cat /build /note own")).toBe(`${tiny.mark} note own`);
  const get = async (route) => (await server.api("GET", route, { headers: { "X-API-Key": apiKey } })).body;
  expect(await get("/snapshots/plain")).toMatchObject({ templateID: "base", sizeBytes: 0 });
  expect(await get("/templates")).toEqual([]);
});

test("a database of version 4 keeps its templates, pools and team's settings, and takes lanes", async ({
  startServer,
}) => {
  // The dump's own keys.
  const headers = { "X-API-Key": "e2b_e92cf3b774ffd8973d47c6d18da9ed960736c325" };
  const masterKey = "83f7746214bc6badc1016627a035e99f0720d66477dd654638efa34b8c9a1f22";

  const server = await startOn(startServer, "version-4.sql", masterKey);

  const get = async (route) => (await server.api("GET", route, { headers })).body;
  await expect
    .poll(() => get("/pools"))
    .toMatchObject([
      { templateID: "base", lane: "container", set: true, min: 1, max: 3, ready: 1 },
      { templateID: "app", lane: "container", set: true, min: 0, max: 2 },
    ]);
  await server.api("PATCH", "/v2/templates/app", { headers, json: { lane: "gvisor" } });
  await glovebox(server.home, [
    "team",
    "set",
    "--default-lane",
    "microvm",
    "--minimum-boundary",
    "shared-kernel",
  ]);
  await glovebox(server.home, ["warm", "base", "--min", "0", "--lane", "gvisor"]);
  await server.stop();
  await server.restart();

  expect(await get("/team")).toMatchObject({
    allowPublicPreviews: false,
    defaultLane: "microvm",
    minimumBoundary: "shared-kernel",
  });
  expect(await get("/templates")).toMatchObject([{ templateID: "app", public: true, lane: "gvisor" }]);
  expect(
    (await get("/pools")).map(({ templateID, lane, max }) => `${templateID} ${lane} ${max}`).toSorted(),
  ).toEqual(["app gvisor 2", "base container 3", "base gvisor 0"]);
});

test("a database of version 5 keeps its ledger, and its tokens until a key of their time is revoked", async ({
  startServer,
}) => {
  // The dump's own keys, paused sandbox and volume.
  const headers = { "X-API-Key": "e2b_094470263e34ef39bf514a90b71ef311cd72ca00" };
  const masterKey = "0708a276ba6ac3243eb910da19869d34b75f7646a3d650b5426943961fa0061c";
  const [paused, volume] = ["s8673c1d3128fde56aa89d9b9", "v799be0b493ca61ba08f44392"];
  const [accessToken, volumeToken] = [
    `${paused}_815a8961a7854e89a2558b9ed4196864`,
    "03b1e366fa064632a497c5c5ff057e004e5a9d70e00cf617",
  ];

  // A dump has no files, so it gets the disks of others.
  const server = await startOn(startServer, "version-5.sql", masterKey, async (first) => {
    const donor = await createOn(first);
    const { volumeID } = (await first.api("POST", "/volumes", { json: { name: "donor" } })).body;
    await first.api("POST", `/sandboxes/${donor.sandboxId}/pause`, { json: { memory: false } });
    await first.stop();
    const { lanes, volumes } = first.home;
    renameSync(join(lanes, "container", donor.sandboxId), join(lanes, "container", paused));
    for (const name of readdirSync(volumes))
      renameSync(join(volumes, name), join(volumes, name.replace(volumeID, volume)));
  });

  const call = async (method, route, json?) => (await server.api(method, route, { headers, json })).body;
  const statuses = async (access = accessToken, content = volumeToken) => [
    (await send("GET", `${server.url}/envs`, { headers: { "X-Access-Token": access } })).status,
    (
      await send("GET", `${server.url}/volumecontent/${volume}/dir?path=/`, {
        headers: { Authorization: `Bearer ${content}` },
      })
    ).status,
  ];
  await expect
    .poll(
      async () =>
        (await call("GET", "/usage?by=state")).groups.find(({ state }) => state === "stored").used
          .storageGibSeconds,
    )
    .toBeGreaterThan(0);
  await call("POST", `/sandboxes/${paused}/connect`, {});
  expect(await statuses()).toEqual([200, 200]);
  const [{ keyID, role }] = await call("GET", "/keys");
  expect([role, await call("GET", "/team")]).toMatchObject([
    "admin",
    { defaultLane: "container", recordOutput: true },
  ]);
  expect(await call("GET", "/audit?type=command&until=2026-12-31T00:00:00Z")).toHaveLength(2);
  const [verdict] = await call("POST", "/audit/verify", {});
  expect(verdict).toEqual(expect.objectContaining({ checked: (await call("GET", "/audit")).length }));
  expect(verdict.problem).toBeUndefined();

  await call("DELETE", `/keys/${keyID}`);
  expect(await statuses()).toEqual([401, 401]);
  // All that such a token's holder knows is the token.
  const forge = (secret) => new Passes(undefined, undefined, secret).issue({ secret }, "operator");
  expect(await statuses(`${paused}_${forge(accessToken)}`, forge(volumeToken))).toEqual([401, 401]);
});

test("a database of version 8 keeps its roles, quotas, usage, signed ledger and recordings", async ({
  startServer,
}) => {
  // The dump's own read-only key and sandbox.
  const headers = { "X-API-Key": "e2b_165a9d87a3795d43e42a3826828d88f1774dbf1e" };
  const [apiKey, ended] = ["e2b_2ac109040f40fe8105c875659b57c7d869288093", "sadca3da17faec65db3beb7ca"];

  const server = await startOn(startServer, "version-8.sql");

  const get = async (route) => (await server.api("GET", route, { headers: { "X-API-Key": apiKey } })).body;
  expect((await server.api("POST", "/keys", { headers, json: {} })).status).toBe(403);
  expect((await get("/quotas")).quotas).toEqual({ sandboxes: 7 });
  expect(await get("/secrets")).toMatchObject([{ name: "token" }]);
  expect(await get("/lookup/sandboxes?reference=first")).toMatchObject([
    { sandboxID: ended, state: "ended" },
  ]);
  expect((await get("/usage?from=2026-12-01&to=2026-12-31&by=metadata.stage")).groups).toMatchObject([
    { sandboxes: 1, seconds: expect.closeTo(0.144, 3) },
  ]);
  const [verdict] = (await server.control("POST", "/audit/verify", {})).body;
  expect([verdict.problem, verdict.checked + verdict.expired]).toEqual([
    undefined,
    expect.toSatisfy((count) => count >= 9),
  ]);
  expect(await get(`/sandboxes/${ended}/recording`)).toContain("recorded");
});
