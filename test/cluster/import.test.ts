import { rmSync } from "node:fs";
import { join } from "node:path";
import { Sandbox } from "e2b";
import { expect, onTestFinished, test } from "vitest";
import { type Home, locateHome } from "../../src/home.ts";
import { glovebox } from "../cli/launcher.ts";
import { scaled } from "../support/deadlines.ts";
import { createOn } from "../support/fixtures.ts";
import { FILES_ONLY } from "../support/lifecycle.ts";
import { recordingOf } from "../support/recordings.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { TestServer } from "../support/server.ts";
import { sh } from "../support/shell.ts";
import { asKey } from "../support/teams.ts";
import { createVolumeOn } from "../support/volumes.ts";
import { builderOn, fromBase } from "../templates/fixtures.ts";
import { TestCluster } from "./cluster.ts";
import { verdictOf } from "./fixtures.ts";

async function restoredFrom(home: Home, folder: string): Promise<Home> {
  const [file, restored] = [join(folder, "backup"), locateHome(join(folder, "restored"))];
  expect(await glovebox(home, ["backup", file])).toMatchObject({ status: 0 });
  expect(await glovebox(restored, ["restore", file])).toMatchObject({ status: 0 });
  return restored;
}

test("one machine's data goes into a cluster with nothing lost", { timeout: scaled(600_000) }, async () => {
  const [single, cluster] = await Promise.all([TestServer.start({ pool: 0 }), TestCluster.prepare()]);
  onTestFinished(async () => {
    await cluster.dispose();
    rmSync(single.home.root, { recursive: true, force: true });
  });
  await single.api("POST", "/secrets", { json: { name: "token", value: "hunter2" } });
  await builderOn(single).build(fromBase().runCmd("echo built > /tmp/built"), "tools");
  const volume = await createVolumeOn(single);
  const paused = await createOn(single, { volumeMounts: { "/data": volume.name } });
  await sh(paused, "echo first | tee file /data/file");
  const { snapshotID } = (
    await single.api("POST", `/sandboxes/${paused.sandboxId}/snapshots`, { json: { durable: true } })
  ).body;
  await sh(paused, "echo second > file");
  await paused.pause(FILES_ONLY);
  await single.control("POST", "/prune", {});
  const read = (server: TestServer) =>
    Promise.all(
      ["/keys", "/secrets", "/volumes", "/snapshots"].map(
        async (path) => (await server.api("GET", path)).body,
      ),
    );
  const [lists, { body: events }] = [await read(single), await single.api("GET", "/audit/export")];
  await single.stop({ killSandboxes: true });

  // A backup has every template, and takes a while to write and to read.
  const home = IS_LONG_RUN ? await restoredFrom(single.home, cluster.folder) : single.home;
  const args = [
    "host",
    "import",
    "--database",
    cluster.database,
    "--blob-store",
    cluster.storeOf(),
    "--default-registry",
    "none",
  ];
  expect(await glovebox(home, args)).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("The cluster has everything"),
  });
  expect((await glovebox(home, ["serve"])).stderr).toContain("a host in a cluster");
  expect((await glovebox(home, ["backup", join(cluster.folder, "stale")])).stderr).toContain(
    "records are in Postgres",
  );
  await expect(cluster.addReplica()).rejects.toThrow("a cluster with another key");
  cluster.useKey(join(home.store, "master-key.json"));
  rmSync(home.root, { recursive: true });
  const [api] = await Promise.all([cluster.addReplica(), cluster.addHost("a")]);

  expect(api.connection.apiKey).toBe(single.connection.apiKey);
  expect(await read(api)).toEqual(lists);
  expect((await api.api("GET", "/audit/export")).body).toContain(events);
  expect(await verdictOf(asKey(api, { apiKey: api.connection.apiKey, keyID: "" }))).toBe("whole");
  expect(await sh(await Sandbox.connect(paused.sandboxId, api.sdk), "cat file /data/file")).toBe(
    "second\nfirst",
  );
  expect((await recordingOf(api, paused)).output).toBe("first\nsecond\nfirst\n");
  expect(await sh(await Sandbox.create(snapshotID, api.sdk), "cat file")).toBe("first");
  expect(await sh(await Sandbox.create("tools", api.sdk), "cat /tmp/built")).toBe("built");
});
