/** Taking, naming, listing and deleting snapshots. What they keep of files is in `snapshot-files.test.ts`. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { Sandbox } from "e2b";
import { expect } from "vitest";
import { filesOf, snapshotOf, test } from "../layers/fixtures.ts";
import { layersOf, NO_STRAYS, removeWorkingCopies, strays } from "../layers/holdings.ts";
import { scaled } from "../support/deadlines.ts";
import { accessTokenOf, skipWithout } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { background, countProcesses, failureOf, python, sh, waitFor } from "../support/shell.ts";

test("a snapshot starts sandboxes with the files, variables and limits of its moment", async ({
  server,
  team,
}) => {
  const source = await team.create({ envs: { A: "a", B: "b" }, memoryMB: 256, metadata: { own: "yes" } });
  await source.files.write("file", "then");
  const ticker = await background(source, `${waitFor("go")}; echo went`);

  const { snapshotId, names } = await source.createSnapshot();

  await source.files.write([
    { path: "file", data: "later" },
    { path: "go", data: "" },
  ]);
  expect((await ticker.wait()).stdout).toBe("went\n");
  expect({ snapshotId, names }).toEqual({ snapshotId: expect.stringMatching(/^\w+:default$/), names: [] });
  const clone = await team.start(snapshotId, { envs: { B: "new" } });
  expect(await sh(clone, "echo $(cat file) $A $B $E2B_SANDBOX_ID; echo own > file")).toBe(
    `then a new ${clone.sandboxId}`,
  );
  const { memoryMB, metadata } = await clone.getInfo();
  expect([memoryMB, metadata.own]).toEqual([256, undefined]);
  const read = (token: string) =>
    send("GET", `${server.url}/files?path=file`, {
      headers: { "E2b-Sandbox-Id": clone.sandboxId, "E2b-Sandbox-Port": "49983", "X-Access-Token": token },
    });
  expect(await read(accessTokenOf(clone))).toMatchObject({ status: 200 });
  expect(await read(accessTokenOf(source))).toMatchObject({ status: 401 });
  await source.kill();
  expect(await (await team.start(snapshotId)).files.read("file")).toBe("then");

  expect(await Sandbox.deleteSnapshot(snapshotId, team.sdk)).toBe(true);
  expect(await Sandbox.deleteSnapshot(snapshotId, team.sdk)).toBe(false);
  expect((await failureOf(team.start(snapshotId))).message).toContain("not found");
  expect(await sh(clone, "cat file")).toBe("own");
});

test("a name stands for the newest snapshot that has it, and deleting it deletes them all", async ({
  team,
  traits,
}) => {
  const source = await team.create();
  const take = async (content: string, name: string) => {
    await source.files.write("file", content);
    return source.createSnapshot({ name });
  };
  const contentOf = async (reference: string) => (await team.start(reference)).files.read("file");
  const builds = async () => (await team.api("GET", "/snapshots?superseded=true")).body;

  const first = await take("first", "Work");
  await take("tagged", "work:v1");
  await take("second", `${team.name}/work`);
  await take("third", "work:default");

  const full = `${team.name}/work:default`;
  expect(first).toEqual({ snapshotId: full, names: [full] });
  expect(await Promise.all([full, "work", "work:v1"].map(contentOf))).toEqual(["third", "third", "tagged"]);
  const [third, second, , oldest] = await builds();
  expect(second).toMatchObject({
    names: [],
    snapshotID: `${second.buildID}:default`,
    memory: traits.snapshotKeeps === "memory",
  });
  expect(await contentOf(oldest.buildID)).toBe("first");
  await Sandbox.deleteSnapshot(third.buildID, team.sdk);
  expect(await contentOf("work")).toBe("second");
  const deletions = await Promise.all(
    [full, "work", full].map((each) => Sandbox.deleteSnapshot(each, team.sdk)),
  );
  expect(deletions.filter(Boolean)).toHaveLength(1);
  expect(await builds()).toMatchObject([{ snapshotID: `${team.name}/work:v1` }]);
});

test("lists are newest first, filtered and paged", async ({ team }) => {
  const [a, b] = [await team.create(), await team.create()];
  await snapshotOf(a, "x");
  const ids = [];
  for (const [sandbox, name] of [[a], [a, "x"], [b, "x:v2"], [b, "xy"], [a]])
    ids.unshift(await snapshotOf(sandbox, name));
  const pagesOf = async (paginator) => {
    const pages = [];
    while (paginator.hasNext)
      pages.push((await paginator.nextItems()).map(({ snapshotId }) => ids.indexOf(snapshotId)));
    return pages;
  };
  const list = (options) => pagesOf(Sandbox.listSnapshots({ ...team.sdk, ...options }));

  expect(await list({ limit: 2 })).toEqual([[0, 1], [2, 3], [4]]);
  expect(await pagesOf(b.listSnapshots({ limit: 2 }))).toEqual([[1, 2]]);
  expect(await list({ name: "x" })).toEqual([[2, 3]]);
  expect(await list({ name: "x:v2" })).toEqual([[2]]);
  expect(await list({ name: ids[3], sandboxId: a.sandboxId })).toEqual([[3]]);
  expect(await list({ name: ids[4] })).toEqual([[4]]);
  expect(await list({ name: "xy", sandboxId: a.sandboxId })).toEqual([[]]);
  expect((await team.api("GET", "/snapshots?nextToken=nonsense")).status).toBe(400);
});

test("bad names, a template's name and a request for memory that cannot be had are refused", async ({
  team,
  traits,
}) => {
  const sandbox = await team.create();
  const refusalOf = async (options) => (await failureOf(sandbox.createSnapshot(options))).message;

  for (const name of ["../up", "a b", "other/a", "a:b:c", ":", " ", "a".repeat(129), `n${"0".repeat(24)}`])
    expect(await refusalOf({ name }), name).toContain("cannot name a snapshot");
  expect(await refusalOf({ name: "base:v2" })).toContain("name of a template");
  await sandbox.pause({ mode: "filesystem" });
  expect(await refusalOf({ mode: "full" })).toContain(
    traits.snapshotKeeps === "memory" ? "paused with only its files" : "files but not memory",
  );
  expect((await failureOf(Sandbox.deleteSnapshot("base", team.sdk))).message).toContain("is built in");

  expect((await team.api("GET", "/snapshots")).body).toEqual([]);
  const { snapshotId } = await sandbox.createSnapshot({ mode: "filesystem" });
  expect((await team.api("GET", "/snapshots")).body).toMatchObject([{ memory: false }]);
  expect(
    (await failureOf(team.start(snapshotId, { metadata: { "glovebox.memory": "true" } }))).message,
  ).toContain("has none");
});

test("a clone has the memory only if its request suits that, and a service that it replaces is restarted", async ({
  server,
  team,
  traits,
}) => {
  const hasMemory = traits.snapshotKeeps === "memory";
  const source = await team.create({ metadata: { "glovebox.service.nap": "exec sleep 700" } });
  await background(source, "sleep 601");
  await expect.poll(() => countProcesses(source, "sleep 700")).toBe(1);
  const templateID = await team.archive(source);
  removeWorkingCopies(server, templateID);
  const start = (fields: object) => team.api("POST", "/v2/sandboxes", { templateID, ...fields });

  const { body } = await start({ services: [{ name: "nap", command: "exec sleep 701" }] });

  expect(body.memory).toBe(hasMemory);
  const clone = await Sandbox.connect(body.sandboxID, team.sdk);
  await expect.poll(() => countProcesses(clone, "sleep 701")).toBe(1);
  expect(await countProcesses(clone, "sleep 700")).toBe(0);
  expect(await countProcesses(clone, "sleep 601")).toBe(Number(hasMemory));
  expect(await start({ memoryMB: 256 })).toMatchObject({ status: 201, body: { memory: false } });
  expect(await start({ memoryMB: 256, memory: true })).toMatchObject({ status: 400 });
  const exported = await team.api("GET", `/snapshots/${templateID}/export?template=false`);
  expect(exported.headers.get("glovebox-omitted")).toBe(hasMemory ? "memory" : "");
});

test("a command's timeout still runs out after a snapshot of its sandbox", async ({ team }) => {
  const source = await team.create();
  await (await background(source, "sleep 602", { timeoutMs: scaled(2000) })).disconnect();

  await source.createSnapshot();

  await expect.poll(() => countProcesses(source, "sleep 602")).toBe(0);
});

test("a frozen or stored sandbox gives a snapshot and a diff, and stays as it was", async ({ team }) => {
  const sandbox = await team.create();

  for (const mode of ["filesystem", "full"] as const) {
    await background(sandbox, "sleep 600");
    await sandbox.files.write(mode, mode);
    await sandbox.pause({ mode });

    expect(await (await team.start(await snapshotOf(sandbox))).files.read(mode)).toBe(mode);
    expect(await team.diff(sandbox)).toContain(`added /home/user/${mode}`);

    const { body } = await team.api("GET", `/sandboxes/${sandbox.sandboxId}`);
    expect(body).toMatchObject({ state: "paused", pauseMode: mode });
    await sandbox.connect();
  }
  expect(await countProcesses(sandbox, "sleep 600")).toBe(1);
});

test("a snapshot is of one instant, whatever is writing", async ({ team }) => {
  const source = await team.create();
  // The copy of the file between the two gives the writer time, if it is not stopped.
  const writer = python(`
import itertools, os, time
first, last = (os.open(name, os.O_CREAT | os.O_WRONLY) for name in "az")
between = os.open("m", os.O_CREAT | os.O_WRONLY)
os.write(between, bytes(4 << 20))
for count in itertools.count(1):
    for file in first, between, last: os.pwrite(file, b"%12d" % count, 0)
    if count == 1: open("begun", "w").close()
    time.sleep(0.0002)`);
  await background(source, writer);
  await sh(source, waitFor("begun"));

  const snapshots = [await filesOf(source), await filesOf(source), await filesOf(source)];
  await source.kill();

  const counts = [];
  for (const snapshot of snapshots) {
    const [first, last] = (await sh(await team.start(snapshot), "cat a z")).split(/ +/).map(Number);
    expect(first - last).toBeOneOf([0, 1]);
    counts.push(first);
  }
  expect(counts[2]).toBeGreaterThan(counts[0]);
});

test("a later snapshot holds only what has changed, even across a reboot", async ({
  server,
  team,
  traits,
  skip,
}) => {
  if (!traits.hasIncrementalSnapshots)
    skipWithout("increments", `the ${traits.name} lane's snapshots are not incremental`, skip);
  const sandbox = await team.create();
  await sh(sandbox, "mkdir same && head -c 1M /dev/zero > same/large && echo 1 > edited && touch gone");
  const first = await filesOf(sandbox);
  await sh(sandbox, "echo 2 >> edited && rm gone && cat same/large > /dev/null");
  await sandbox.pause({ mode: "filesystem" });
  await sandbox.connect();

  const [second, unchanged] = [await filesOf(sandbox), await filesOf(sandbox)];

  const [beneath, top] = layersOf(server, second);
  expect(layersOf(server, first)).toEqual([beneath]);
  expect(layersOf(server, unchanged)).toEqual([beneath, top]);
  expect(
    readdirSync(join(server.home.layers, top!), { recursive: true, encoding: "utf8" }).toSorted(),
  ).toEqual(["home", "home/user", "home/user/edited", "home/user/gone"]);
  const sizeOf = async (snapshot) => (await team.api("GET", `/snapshots/${snapshot}`)).body.sizeBytes;
  expect((await sizeOf(second)) - (await sizeOf(first))).toBe(4);
});

test("a sandbox that is killed during snapshots leaves whole ones or none", async ({ server, team }) => {
  const origin = await team.create();
  await origin.files.write("inherited", "yes");
  const first = await snapshotOf(origin);
  const sandbox = await team.start(first);
  await Sandbox.deleteSnapshot(first, team.sdk);
  const take = () => team.api("POST", `/sandboxes/${sandbox.sandboxId}/snapshots`, {});

  const attempts = [take(), take(), take()];
  await Promise.race(attempts);
  await sandbox.kill();

  for (const { status, body } of await Promise.all(attempts)) {
    expect(status).toBeOneOf([201, 404]);
    if (status === 201) expect(await (await team.start(body.snapshotID)).files.read("inherited")).toBe("yes");
  }
  await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
});
