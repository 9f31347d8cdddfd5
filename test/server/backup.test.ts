/** One installation with a little of everything, backed up and restored beside itself. */
import { once } from "node:events";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { Sandbox } from "e2b";
import Database from "libsql";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { readConnection } from "../../src/connection.ts";
import { type Home, locateHome } from "../../src/home.ts";
import { glovebox, launch } from "../cli/launcher.ts";
import { temporaryFolder } from "../images/folders.ts";
import { startTinyInstallation, type TinyInstallation } from "../images/tiny-template.ts";
import { accessTokenOf, createOn, type CreateOptions } from "../support/fixtures.ts";
import { MiB } from "../support/host.ts";
import { send } from "../support/http.ts";
import { framed, manifestOf, sectionsOf, withByteFlipped } from "./snapshot-files.ts";

let original: TinyInstallation;
let folder: string;
let backup: Buffer;
let sandboxes: Record<"frozen" | "stored" | "persistent" | "plain", Sandbox>;
let sleeper: number;
let outcomes: Record<"serving" | "running" | "made", Awaited<ReturnType<typeof glovebox>>>;

function create(options: CreateOptions = {}): Promise<Sandbox> {
  return createOn(original.server, { allowInternetAccess: false, ...options });
}

async function post(path: string, json: object) {
  const { status, body } = await original.server.api("POST", path, { json });
  expect({ status, body }).toMatchObject({ status: expect.toBeOneOf([200, 201, 204]) });
  return body;
}

function newHome(): Home {
  return locateHome(join(temporaryFolder(), "data"));
}

beforeAll(async () => {
  original = await startTinyInstallation();
  folder = mkdtempSync("/var/tmp/glovebox-backups-");
  const { server } = original;
  const file = join(folder, "backup");
  writeFileSync(join(server.home.root, "config.toml"), "pool = 0\n", { mode: 0o600 });
  await post("/secrets", { name: "token", value: "canary-secret", hosts: ["api.example.com"] });
  await post("/volumes", { name: "shared", sizeMB: 16 });

  const source = await create({ envs: { SEALED: "opened" } });
  await source.files.write("/home/user/archived", "in chunks");
  await post(`/sandboxes/${source.sandboxId}/snapshots`, { name: "archived", durable: true });
  await source.files.remove("/doomed", { user: "root" });
  const { buildID } = await post(`/sandboxes/${source.sandboxId}/snapshots`, {
    name: "local",
    durable: true,
  });
  await source.kill();

  const volumeMounts = { "/mnt/shared": "shared" };
  sandboxes = {
    frozen: await create({ volumeMounts, template: "archived" } as CreateOptions),
    stored: await create(),
    persistent: await create({ metadata: { "glovebox.persistent": "true" } }),
    plain: await create(),
  };
  const writer = await create({ volumeMounts } as CreateOptions);
  for (const [name, sandbox] of Object.entries(sandboxes)) await sandbox.files.write("/home/user/own", name);
  ({ pid: sleeper } = await sandboxes.frozen.commands.run("sleep 600", { background: true, timeoutMs: 0 }));
  await post(`/sandboxes/${sandboxes.frozen.sandboxId}/pause`, {});
  await post(`/sandboxes/${sandboxes.stored.sandboxId}/pause`, { memory: false });

  const serving = await glovebox(server.home, ["backup", file]);
  await server.stop();
  const running = await glovebox(server.home, ["backup", file]);
  expect(running.stderr).toContain(writer.sandboxId);
  expect(readdirSync(folder)).toEqual([]);

  await server.restart();
  // The frozen sandbox keeps the volume mounted, so nothing has written this to its image.
  await writer.files.write("/mnt/shared/note", "on the volume");
  await writer.kill();
  await post(`/sandboxes/${sandboxes.persistent.sandboxId}/pause`, {});
  // What the last server wrote is then still in the database's log.
  await server.crash();
  loseTopLayersChunks(server.home, buildID);
  outcomes = { serving, running, made: await glovebox(server.home, ["backup", file]) };
  expect(outcomes.made).toMatchObject({ status: 0 });
  backup = readFileSync(file);
});

afterAll(async () => {
  await original?.dispose();
  rmSync(folder, { recursive: true, force: true });
});

/** Its working copy is then the only one. */
function loseTopLayersChunks(home: Home, snapshotId: string): void {
  const database = new Database(join(home.store, "glovebox.db"));
  const chunks = database
    .prepare(
      "SELECT chunks.id, chunks.team_id FROM chunks, snapshots WHERE snapshots.id = ? AND layer_id = stack ->> '$.changes[#-1]'",
    )
    .all(snapshotId) as { id: string; team_id: string }[];
  database.close();
  for (const { id, team_id } of chunks) rmSync(join(home.blobs, "chunks", team_id, id.slice(0, 2), id));
}

test("a backup is refused while the server runs, or a sandbox whose files it needs", () => {
  const { serving, running } = outcomes;

  expect(serving).toMatchObject({
    status: 125,
    stderr: expect.stringContaining('Run "glovebox stop" first'),
  });
  expect(running).toMatchObject({ status: 125, stderr: expect.stringContaining('"glovebox stop --kill"') });
  expect(running.stderr).toContain(sandboxes.persistent.sandboxId);
  for (const { sandboxId } of [sandboxes.plain, sandboxes.frozen])
    expect(running.stderr).not.toContain(sandboxId);
});

test("a backup is private and sparse, and has only the working copies that the blob store lacks", async () => {
  const { home } = original.server;

  const [piped, inside, nothing] = [
    await glovebox(home, ["backup", "-"]),
    await glovebox(home, ["backup", join(home.store, "backup")]),
    await glovebox(newHome(), ["backup", "-"]),
  ];

  expect(statSync(join(folder, "backup")).mode & 0o777).toBe(0o600);
  // The three disks are 30 GiB long.
  expect(backup.length).toBeLessThan(100 * MiB);
  expect(outcomes.made.stderr).toMatch(/sandboxes: 3, snapshots: 2, volumes: 1[^]*are not in it: 1/);
  expect(manifestOf(backup).workingCopies).toHaveLength(1);
  expect(piped.bytes.length / backup.length).toBeCloseTo(1, 2);
  expect(sectionsOf(piped.bytes)).toHaveLength(3);
  expect(inside).toMatchObject({ status: 125, stderr: expect.stringContaining("is in the data folder") });
  expect(nothing).toMatchObject({
    status: 125,
    stdout: "",
    stderr: expect.stringContaining("nothing to back up"),
  });
});

test("a damaged or newer backup, or a folder that is in use, is refused, and nothing changes", async () => {
  const [manifest, ...rest] = sectionsOf(backup);
  const newer = Buffer.from(JSON.stringify({ ...JSON.parse(manifest!.toString()), databaseVersion: 9999 }));
  const cases: [Buffer, RegExp][] = [
    [backup.subarray(0, MiB), /cut short.*its files/],
    // In the first tar header, which makes tar give up.
    [withByteFlipped(backup, backup.indexOf("PaxHeaders")), /its files does not match its SHA-256/],
    [withByteFlipped(backup, backup.length - 100), /its layer y\w+ does not match its SHA-256/],
    [framed("glovebox backup 1\n", [newer, rest[1]!]), /version 9999.*Upgrade/],
  ];

  for (const [input, cause] of cases) {
    const home = locateHome(temporaryFolder());
    const result = await glovebox(home, ["restore", "-"], { input });
    expect({ ...result, left: readdirSync(home.root) }).toMatchObject({
      status: 125,
      stderr: expect.stringMatching(cause),
      left: [],
    });
  }

  const occupied = locateHome(temporaryFolder({ "store/glovebox.db": "canary" }));
  const { stderr } = await glovebox(occupied, ["restore", join(folder, "backup")]);
  expect(stderr).toContain("is not empty: it has store");
  expect(readdirSync(occupied.root, { recursive: true })).toEqual(["store", "store/glovebox.db"]);
});

test("a restore that was killed serves nothing; the next gives all back under another path, apart from the original", async () => {
  const home = newHome();
  const interrupted = launch(home, ["restore", "-"]);
  interrupted.stdin.on("error", () => {}).write(backup.subarray(0, MiB));
  await expect.poll(() => existsSync(join(home.root, "restoring/draft/store/glovebox.db"))).toBe(true);
  interrupted.kill("SIGKILL");
  await once(interrupted, "close");
  expect((await glovebox(home, ["start", "--port", "0"])).stderr).toContain('run "glovebox restore" again');
  mkdirSync(join(home.root, "lost+found"));

  const restored = await glovebox(home, ["restore", join(folder, "backup")]);

  expect(restored).toMatchObject({ status: 0, stderr: expect.stringContaining("sandboxes: 3") });
  expect(statSync(home.store).mode & 0o777).toBe(0o700);
  expect(statSync(join(home.root, "config.toml")).mode & 0o777).toBe(0o600);
  const disk = statSync(join(home.lanes, "container", sandboxes.stored.sandboxId, "disk.ext4"));
  expect(disk.blocks * 512).toBeLessThan(disk.size / 100);

  let isServing = true;
  onTestFinished(async () => {
    if (isServing) await glovebox(home, ["stop", "--kill"]);
  });
  expect(await glovebox(home, ["start", "--port", "0"])).toMatchObject({ status: 0 });
  const { url, domain, apiKey } = readConnection(home, 0)!;
  const sdk = { ...original.server.sdk, apiUrl: url, sandboxUrl: url, domain };
  const get = async (path: string) =>
    (await send("GET", url + path, { headers: { "X-API-Key": apiKey } })).body;
  expect(apiKey).toBe(sdk.apiKey);
  expect(await get("/secrets")).toMatchObject([{ name: "token" }]);
  await expect
    .poll(async () => (await get(`/sandboxes/${sandboxes.plain.sandboxId}`)).endReason)
    .toBe("lost");
  for (const name of ["frozen", "stored", "persistent"] as const) {
    const { sandboxId } = sandboxes[name];
    expect(await get(`/sandboxes/${sandboxId}`)).toMatchObject({ state: "paused", pauseMode: "filesystem" });
    const copy = await Sandbox.connect(sandboxId, sdk);
    expect(accessTokenOf(copy)).toBe(accessTokenOf(sandboxes[name]));
    expect(await copy.files.read("/home/user/own")).toBe(name);
    if (name === "frozen") {
      const { stdout } = await copy.commands.run(
        "cat /mnt/shared/note archived; echo changed >/mnt/shared/note",
      );
      expect(stdout).toBe("on the volumein chunks");
    }
    if (name === "persistent") await copy.files.write("/home/user/own", "written just before the stop");
    else await copy.kill();
  }
  const fresh = await Sandbox.create("local", sdk);
  const { stdout } = await fresh.commands.run("cat /build archived; [ -e /doomed ] || echo $SEALED");
  expect(stdout).toBe(`${original.build.mark}in chunksopened\n`);

  // The fix that a refusal names is enough for the next backup.
  expect((await glovebox(home, ["stop", "--kill"])).stderr).toContain("keep their files");
  isServing = false;
  const next = await glovebox(home, ["backup", "-"]);
  expect(next.stderr).toContain("sandboxes: 1");
  expect(next.bytes.includes("written just before the stop")).toBe(true);

  await original.server.restart();
  const frozen = await Sandbox.connect(sandboxes.frozen.sandboxId, original.server.sdk);
  expect((await frozen.commands.list()).map(({ pid }) => pid)).toContain(sleeper);
  expect(await frozen.files.read("/mnt/shared/note")).toBe("on the volume");
  const plain = await Sandbox.connect(sandboxes.plain.sandboxId, original.server.sdk);
  expect(await plain.files.read("/home/user/own")).toBe("plain");
});
