/** Snapshots in the blob store, what deleting them frees, and what happens when storage fails. */
import { spawnSync } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { Sandbox } from "e2b";
import { expect } from "vitest";
import { sha256 } from "../support/data.ts";
import { MiB } from "../support/host.ts";
import { background, countProcesses, failureOf, sh } from "../support/shell.ts";
import { onSmallDisk } from "../support/small-disk.ts";
import { newTeam, snapshotOf, test } from "./fixtures.ts";
import {
  chunkFiles,
  layersOf,
  NO_STRAYS,
  removeWorkingCopies,
  rowsOf,
  strays,
  workingCopies,
} from "./holdings.ts";

const bytesIn = (paths: string[]) => paths.reduce((sum, path) => sum + statSync(path).size, 0);
const hashIn = async (sandbox, path) => (await sh(sandbox, `sha256sum ${path}`)).slice(0, 64);

async function writeNoise(sandbox: Sandbox, path: string, bytes: Buffer): Promise<string> {
  await sandbox.files.write(path, new Blob([bytes]));
  return sha256(bytes);
}

test("chunks are compressed and encrypted, and only root can reach a working copy", async ({
  server,
  team,
}) => {
  const [name, variable, noise] = [randomUUID(), randomUUID(), randomBytes(64 * 1024)];
  const sandbox = await team.create({ envs: { VARIABLE: variable } });
  await writeNoise(sandbox, "noise", noise);
  await sh(sandbox, `yes ${name} | head -c 4M > ${name}`);

  const snapshot = await team.archive(sandbox);

  const stored = Buffer.concat(chunkFiles(server, team.id).map((path) => readFileSync(path)));
  // Compression alone would leave the noise as it is.
  for (const canary of [name, noise.subarray(30_000, 30_016)]) expect(stored.includes(canary)).toBe(false);
  expect(stored.length).toBeGreaterThan(noise.length);
  expect(stored.length).toBeLessThan(2 * noise.length);
  expect(JSON.stringify(rowsOf(server, "snapshots"))).not.toContain(variable);
  const plain = join(server.home.layers, layersOf(server, snapshot)[0]!, "home/user/noise");
  expect(readFileSync(plain).equals(noise)).toBe(true);
  expect(statSync(server.home.layers).mode & 0o777).toBe(0o700);
  expect(spawnSync("cat", [plain], { uid: 1000, gid: 1000 }).status).toBe(1);
});

test("a team's snapshots share chunks, which last as long as one of them, and other teams share none", async ({
  server,
  team,
}) => {
  const [stranger, noise] = [await newTeam(server), randomBytes(7 * MiB)];
  const archiveNoise = async (owner, path) => {
    const sandbox = await owner.create();
    await writeNoise(sandbox, path, noise);
    return owner.archive(sandbox).finally(() => sandbox.kill());
  };

  const first = await archiveNoise(team, "a");
  const second = await archiveNoise(team, "elsewhere/b");
  await archiveNoise(stranger, "a");

  const [own, theirs] = [chunkFiles(server, team.id), chunkFiles(server, stranger.id)];
  const chunksOf = (snapshot) =>
    rowsOf(server, "chunks").flatMap(({ layer_id, id }) =>
      layer_id === layersOf(server, snapshot)[0] ? [id] : [],
    );
  expect(own.length).toBeLessThan(chunksOf(first).length + chunksOf(second).length);
  expect(bytesIn(theirs)).toBeGreaterThan(noise.length);
  expect(new Set([...own, ...theirs].map((path) => basename(path))).size).toBe(own.length + theirs.length);

  await stranger.removeAll();
  await Sandbox.deleteSnapshot(first, team.sdk);
  await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
  removeWorkingCopies(server, second);
  expect(await hashIn(await team.start(second), "elsewhere/b")).toBe(sha256(noise));
});

test("no team can see or use another's snapshot", async ({ server, team }) => {
  const stranger = await newTeam(server);
  const source = await team.create();
  const reference = await snapshotOf(source, "private");
  const { buildID } = (await team.api("GET", "/snapshots/private")).body;
  const theirs = await stranger.create();

  for (const wanted of [reference, "private", buildID, `${buildID}:default`]) {
    const encoded = encodeURIComponent(wanted);
    const replies = [
      await stranger.api("POST", "/sandboxes", { templateID: wanted }),
      await stranger.api("GET", `/snapshots/${encoded}`),
      await stranger.rollBack(theirs, wanted),
      await stranger.api("GET", `/sandboxes/${theirs.sandboxId}/diff?snapshotID=${encoded}`),
      await stranger.api("DELETE", `/snapshots/${encoded}`),
      await stranger.api("DELETE", `/templates/${encoded}`),
    ];
    expect(
      replies.map(({ status }) => status),
      wanted,
    ).toEqual(replies.map(() => 404));
    expect((await stranger.api("GET", `/snapshots?name=${encoded}&superseded=true`)).body).toEqual([]);
  }
  const own = await snapshotOf(theirs, "private");
  const base = `/sandboxes/${source.sandboxId}`;
  expect((await stranger.api("GET", `/snapshots?sandboxID=${source.sandboxId}`)).body).toEqual([]);
  expect((await stranger.api("POST", `${base}/snapshots`, {})).status).toBe(404);
  expect((await stranger.api("POST", `${base}/fork`, {})).status).toBe(404);
  expect((await stranger.api("GET", `${base}/diff`)).status).toBe(404);
  expect((await stranger.rollBack(source, own)).status).toBe(404);

  await stranger.removeAll();
  expect((await team.api("GET", "/snapshots")).body).toMatchObject([{ buildID, snapshotID: reference }]);
});

test("deleting frees layers, chunks and rows, but only once no clone or later snapshot needs them", async ({
  server,
  team,
}) => {
  const source = await team.create();
  await source.files.write("first", "1");
  const first = await team.archive(source);
  await source.files.write("second", "2");
  const second = await team.archive(source);
  await source.files.write("third", "3");
  const third = await team.archive(source);
  const layers = layersOf(server, third);
  const [running, stored] = [await team.start(second), await team.start(first)];
  await stored.pause({ mode: "filesystem" });
  const left = async () => {
    await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
    return layers.filter((id) => workingCopies(server).includes(id));
  };

  for (const snapshot of [first, second]) expect(await Sandbox.deleteSnapshot(snapshot, team.sdk)).toBe(true);
  expect(await left()).toEqual(layers);
  await Sandbox.deleteSnapshot(third, team.sdk);
  expect(await left()).toEqual(layers.slice(0, 2));
  expect(await sh(running, "cat first second")).toBe("12");
  await running.kill();
  expect(await left()).toEqual(layers.slice(0, 1));
  expect(await sh(await stored.connect(), "cat first")).toBe("1");
  await stored.kill();
  expect(await left()).toEqual([]);

  expect(chunkFiles(server, team.id)).toEqual([]);
  for (const table of ["snapshots", "layers", "chunks"]) expect(rowsOf(server, table, team.id)).toEqual([]);
  // What it last captured has gone, so it starts over.
  expect(await sh(await team.start(await snapshotOf(source)), "cat first second third")).toBe("123");
});

test("a chunk that is corrupt, cut short, swapped or missing is named, and nothing starts from it", async ({
  server,
  team,
}) => {
  const source = await team.create();
  const hash = await writeNoise(source, "noise", randomBytes(4.5 * MiB));
  const snapshot = await team.archive(source);
  removeWorkingCopies(server, snapshot);
  const [path, other] = chunkFiles(server, team.id) as [string, string];
  const [whole, chunk] = [readFileSync(path), relative(server.home.blobs, path)];
  const flipped = (at) => whole.with(at, whole[at] ^ 1);
  await source.files.write("later", "kept");

  for (const damaged of [
    flipped(0),
    flipped(20),
    whole.subarray(0, -1),
    "",
    readFileSync(other),
    undefined,
  ]) {
    if (damaged === undefined) rmSync(path);
    else writeFileSync(path, damaged);
    const message = expect.stringMatching(`${chunk} .* ${damaged === undefined ? "missing" : "corrupt"}`);
    const refusal = { status: 500, body: { error_code: "corrupt", chunk, message } };
    expect(await team.api("POST", "/sandboxes", { templateID: snapshot })).toMatchObject(refusal);
    if (damaged === undefined) expect(await team.rollBack(source, snapshot)).toMatchObject(refusal);
  }

  expect(await source.files.read("later")).toBe("kept");
  await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
  writeFileSync(path, whole);
  const clones = await Promise.all([team.start(snapshot), team.start(snapshot), team.start(snapshot)]);
  for (const clone of clones) expect(await hashIn(clone, "noise")).toBe(hash);
});

test("a failing blob store is reported, harms nothing, and gets the snapshot once it works", async ({
  server,
  team,
}) => {
  const obstacle = join(server.home.blobs, "chunks", team.id);
  mkdirSync(dirname(obstacle), { recursive: true });
  writeFileSync(obstacle, "");
  const sandbox = await team.create();
  await sandbox.files.write("a", "kept");

  const { status, body } = await team.api("POST", `/sandboxes/${sandbox.sandboxId}/snapshots`, {
    durable: true,
  });

  const describe = async () => (await team.api("GET", `/snapshots/${body.buildID}`)).body;
  expect({ status, ...body }).toMatchObject({ status: 503, error_code: "blob_store_unavailable" });
  expect(body.message).toMatch(/on the host's disk only.*blob store .* failed: ENOTDIR/);
  expect(await describe()).toMatchObject({
    durable: false,
    durableError: expect.stringContaining("ENOTDIR"),
  });
  expect(await sh(sandbox, "cat a")).toBe("kept");
  expect(await sh(await team.start(body.buildID), "cat a")).toBe("kept");

  rmSync(obstacle);
  await expect.poll(async () => (await describe()).durable).toBe(true);
  expect(await describe()).not.toHaveProperty("durableError");
  await team.killAll();
  removeWorkingCopies(server, body.buildID);
  expect(await sh(await team.start(body.buildID), "cat a")).toBe("kept");
});

test("on a full disk, snapshots, forks, fetches and pauses fail cleanly, and the sandbox runs on", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  await using disk = await onSmallDisk(server, 2400, server.home.lanes, server.home.layers);
  const team = await newTeam(server);
  const sandbox = await team.create();
  await sandbox.files.write("small", "small");
  const earlier = await team.archive(sandbox);
  await background(sandbox, "sleep 600");
  await sh(sandbox, "head -c 16M /dev/zero > large && sync large");
  const full = {
    status: 507,
    body: { error_code: "disk_full", message: expect.stringContaining("prune") },
  };
  const post = (action: string, json = {}) =>
    team.api("POST", `/sandboxes/${sandbox.sandboxId}/${action}`, json);

  disk.leaveFree(2048 + 8);
  expect(await post("snapshots")).toMatchObject(full);
  expect(await post("fork")).toMatchObject(full);
  disk.leaveFree(100);
  expect(await post("pause")).toMatchObject(full);
  expect(await post("pause", { memory: false })).toMatchObject(full);
  removeWorkingCopies(server, earlier);
  expect(await team.api("POST", "/sandboxes", { templateID: earlier })).toMatchObject(full);

  expect(await countProcesses(sandbox, "sleep 600")).toBe(1);
  expect((await team.api("GET", "/snapshots")).body).toHaveLength(1);
  await expect.poll(() => workingCopies(server)).toEqual([]);
  expect(strays(server)).toEqual(NO_STRAYS);
  expect((await failureOf(sandbox.createSnapshot())).message).toMatch(/disk has no room/);
  disk.clear();
  expect(await sh(await team.start(await snapshotOf(sandbox)), "cat small; wc -c < large")).toBe(
    "small16777216",
  );
});
