/** `df` and `prune`, on an installation whose images no other server shares. */
import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, renameSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { Sandbox } from "e2b";
import { afterAll, beforeAll, expect, test } from "vitest";
import { blobPath, unpackedPath } from "../../src/images/layers.ts";
import {
  type Build,
  buildTinyTemplate,
  startTinyInstallation,
  type TinyInstallation,
} from "../images/tiny-template.ts";
import { snapshotFile } from "../server/snapshot-files.ts";
import { createOn } from "../support/fixtures.ts";
import { MiB } from "../support/host.ts";
import type { TestServer } from "../support/server.ts";
import { glovebox } from "./launcher.ts";

let installation: TinyInstallation;
let server: TestServer;

beforeAll(async () => {
  installation = await startTinyInstallation();
  ({ server } = installation);
});

afterAll(() => installation?.dispose());

async function snapshot({ sandboxId }: Sandbox, name: string): Promise<string> {
  const json = { name, durable: true };
  return (await server.api("POST", `/sandboxes/${sandboxId}/snapshots`, { json })).body.buildID;
}

async function pruned(options = {}): Promise<string[]> {
  const { removed } = (await server.control("POST", "/prune", options)).body;
  return removed.map(({ kind, id }: { kind: string; id: string }) => (kind === "workingCopy" ? kind : id));
}

const usage = async () => (await server.control("GET", "/df")).body;

function has(build: Build): boolean[] {
  return [blobPath, unpackedPath].map((pathOf) => existsSync(pathOf(installation.images, build)));
}

test("df counts each kind, and prune evicts only working copies that are stored and unused", async () => {
  const [source, paused] = [await createOn(server), await createOn(server)];
  await server.api("POST", "/volumes", { json: { name: "data", sizeMB: 16 } });
  const data = randomBytes(MiB);
  await source.files.write("/home/user/data", new Blob([data]));
  await snapshot(source, "kept");
  await paused.files.write("/home/user/data", new Blob([data]));
  await server.api("POST", `/sandboxes/${paused.sandboxId}/pause`, { json: { memory: false } });
  const user = await Sandbox.create("kept", server.sdk);
  const aboutOne = expect.toSatisfy((bytes) => bytes >= MiB && bytes < 8 * MiB);

  expect(await usage()).toMatchObject({
    templates: { count: 1, bytes: expect.toSatisfy((bytes) => bytes > 2 * MiB), reclaimableBytes: 0 },
    runningSandboxes: { count: 2 },
    pausedSandboxes: { count: 1, bytes: aboutOne },
    workingCopies: { count: 1, bytes: aboutOne, reclaimableBytes: 0 },
    blobStore: { bytes: aboutOne },
    volumes: { count: 1, bytes: expect.toSatisfy((bytes) => bytes > 0 && bytes < 16 * MiB) },
  });
  expect(await pruned()).toEqual([]);
  expect((await server.api("POST", "/control/prune", { json: {} })).status).toBe(401);

  await Promise.all([user, source, paused].map((sandbox) => sandbox.kill()));
  const [df, dryRun] = await Promise.all([
    glovebox(server.home, ["df"]),
    glovebox(server.home, ["prune", "--dry-run"]),
  ]);

  expect(df.stdout).toMatch(
    /^snapshots' working copies +1 +1 MiB +1 MiB$[^]*^The disk has [\d.]+ \wiB free/m,
  );
  expect(dryRun).toMatchObject({
    stdout: expect.stringMatching(/^working copy +y\w+ +1 MiB$/m),
    stderr: expect.stringContaining("would free 1 MiB"),
  });
  expect(readdirSync(server.home.layers)).toHaveLength(1);

  expect((await glovebox(server.home, ["prune"])).stderr).toContain("Freed 1 MiB");
  expect(readdirSync(server.home.layers)).toEqual([]);
  const fresh = await Sandbox.create("kept", server.sdk);
  expect(data.equals(await fresh.files.read("/home/user/data", { format: "bytes" }))).toBe(true);
  await fresh.kill();
  await server.api("DELETE", "/snapshots/kept");
  await expect.poll(async () => (await usage()).blobStore).toMatchObject({ count: 0, bytes: 0 });
});

test("--superseded deletes the snapshots that have lost their name, and no other", async () => {
  const [first, second] = [await createOn(server), await createOn(server)];
  await first.files.write("/home/user/old", "old");
  const [old, current] = [await snapshot(first, "nightly"), await snapshot(second, "nightly")];
  await Promise.all([first.kill(), second.kill()]);
  const listed = async () =>
    (await server.api("GET", "/snapshots?superseded=true")).body.map(({ buildID }: any) => buildID);

  const planned = await pruned({ superseded: true, dryRun: true });
  expect(await pruned({ dryRun: true })).not.toContain(old);
  expect(await listed()).toEqual([current, old]);
  const { stdout } = await glovebox(server.home, ["prune", "--superseded", "--json"]);

  expect(planned).toEqual(expect.arrayContaining([old, "workingCopy"]));
  expect(JSON.parse(stdout).removed).toHaveLength(planned.length);
  expect(await listed()).toEqual([current]);
  await server.api("DELETE", "/snapshots/nightly");
});

test("a template's earlier build goes only once nothing rests on it, or may be about to", async () => {
  const { images, build: first } = installation;
  const paused = await createOn(server);
  await snapshot(paused, "on-first");
  await server.api("POST", `/sandboxes/${paused.sandboxId}/pause`, { json: { memory: false } });
  const prunedLayers = async () => (await pruned()).filter((id) => id !== "workingCopy");
  const [skipped, last] = [await buildTinyTemplate(images), await buildTinyTemplate(images)];

  // As an older release left it, which kept no manifests: any layer may be the sandbox's.
  await server.stop();
  const pinned = join(images, "manifests", `${first.id}.json`);
  renameSync(pinned, `${pinned}.away`);
  await server.restart();
  expect(await prunedLayers()).toEqual([]);
  renameSync(`${pinned}.away`, pinned);

  expect((await usage()).templates).toMatchObject({
    count: 3,
    reclaimableBytes: expect.toSatisfy((bytes) => bytes > MiB),
  });
  expect(await prunedLayers()).toEqual([skipped.digest]);
  expect(await (await Sandbox.connect(paused.sandboxId, server.sdk)).files.read("/build")).toBe(first.mark);
  await paused.kill();
  expect(await prunedLayers()).toEqual([]);

  // An import has found the image, and is still waiting for its layer.
  const image = { id: first.id, user: "user", env: {}, layers: 0 };
  const manifest = { template: "base", image, changes: 1, network: {}, services: [], omitted: [] };
  const headers = { "X-API-Key": server.connection.apiKey };
  const upload = request(`${server.url}/snapshots/import`, { method: "POST", headers, agent: false });
  upload.on("error", () => {}).write(snapshotFile(manifest, []));
  await expect.poll(() => readdirSync(server.home.layers).join()).toContain("draft");
  await server.api("DELETE", "/snapshots/on-first");
  expect(await prunedLayers()).toEqual([]);
  upload.destroy();

  await expect.poll(prunedLayers).toEqual([first.digest]);
  expect([first, skipped, last].map(has)).toEqual([
    [false, false],
    [false, false],
    [true, true],
  ]);
  const refused = await server.api("POST", "/snapshots/import", {
    body: snapshotFile({ ...manifest, changes: 0 }, []),
  });
  expect(refused.body.message).toContain("does not have that build");

  // A server keeps the build that it started with.
  await buildTinyTemplate(images);
  expect(await prunedLayers()).toEqual([]);
  expect(await (await createOn(server)).files.read("/build")).toBe(last.mark);
});
