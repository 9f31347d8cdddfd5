/** Forks, and rolling a sandbox back. */
import { Sandbox, ServiceBusyError } from "e2b";
import { describe, expect } from "vitest";
import { snapshotOf, test } from "../layers/fixtures.ts";
import { NO_STRAYS, strays } from "../layers/holdings.ts";
import { accessTokenOf, createOn } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { background, countProcesses, failureOf, sh } from "../support/shell.ts";

/** It counts its starts in a file. */
const SERVICE = { "glovebox.service.counter": "echo start >> ~/starts; exec sleep 700" };

async function startsIn(sandbox: Sandbox): Promise<number> {
  await expect.poll(() => countProcesses(sandbox, "sleep 700")).toBe(1);
  return Number(await sh(sandbox, "wc -l < starts"));
}

describe("a fork", () => {
  test("gives independent copies, each with its own id and tokens", async ({ server, team, traits }) => {
    const network = { allowPublicTraffic: false };
    const source = await team.create({ envs: { A: "a" }, metadata: { job: "7" }, memoryMB: 256, network });
    await source.files.write("file", "source");
    await background(source, "sleep 600");
    const { endAt } = await source.getInfo();

    const copies = (await source.fork({ count: 3, timeoutMs: 900_000 })) as Sandbox[];

    const all = [source, ...copies];
    const identities = all.flatMap((each) => [each.sandboxId, accessTokenOf(each), each.trafficAccessToken]);
    expect(new Set(identities).size).toBe(12);
    for (const each of all) await sh(each, 'echo " $A $E2B_SANDBOX_ID" >> file');
    for (const each of all) expect(await sh(each, "cat file")).toBe(`source a ${each.sandboxId}`);
    const [copy] = copies as [Sandbox];
    const statusWith = async (port: number, headers: object) => {
      const route = { "E2b-Sandbox-Id": copy.sandboxId, "E2b-Sandbox-Port": String(port) };
      return (await send("GET", `${server.url}/files?path=file`, { headers: { ...route, ...headers } }))
        .status;
    };
    expect(await statusWith(49_983, { "X-Access-Token": accessTokenOf(copy) })).toBe(200);
    expect(await statusWith(49_983, { "X-Access-Token": accessTokenOf(source) })).toBe(401);
    // Nothing listens there.
    expect(await statusWith(80, { "e2b-traffic-access-token": copy.trafficAccessToken })).toBe(502);
    expect(await statusWith(80, { "e2b-traffic-access-token": source.trafficAccessToken })).toBeOneOf([
      401, 403,
    ]);
    const info = await copy.getInfo();
    expect(info).toMatchObject({ memoryMB: 256, metadata: { job: "7" } });
    expect(info.endAt.getTime() - info.startedAt.getTime()).toBe(900_000);
    expect((await source.getInfo()).endAt).toEqual(endAt);
    expect([await countProcesses(source, "sleep 600"), await countProcesses(copy, "sleep 600")]).toEqual([
      1,
      traits.snapshotKeeps === "memory" ? 1 : 0,
    ]);

    await source.kill();
    const [grandchild] = (await copy.fork()) as [Sandbox];
    expect(await sh(grandchild, "cat file")).toBe(`source a ${copy.sandboxId}`);
    expect((await team.api("GET", "/snapshots")).body).toEqual([]);
    await team.killAll();
    await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
  });

  test("runs the source's services, and takes neither its name nor its persistence", async ({
    team,
    traits,
  }) => {
    const source = await team.create({
      metadata: { ...SERVICE, "glovebox.name": "main", "glovebox.persistent": "true" },
    });
    expect(await startsIn(source)).toBe(1);

    const [copy] = (await source.fork()) as [Sandbox];

    expect(await startsIn(copy)).toBe(traits.snapshotKeeps === "memory" ? 1 : 2);
    expect((await team.api("GET", "/sandboxes/main")).body.sandboxID).toBe(source.sandboxId);
    expect((await team.api("GET", `/sandboxes/${copy.sandboxId}`)).body).toMatchObject({
      persistent: false,
      lifecycle: { onTimeout: "kill", autoResume: false },
    });
  });

  test("says whether it copied memory, and refuses a bad count and a paused source", async ({
    team,
    traits,
  }) => {
    const source = await team.create();
    const fork = (json: object) => team.api("POST", `/sandboxes/${source.sandboxId}/fork`, json);

    const memory = traits.snapshotKeeps === "memory";
    if (memory)
      expect(await fork({ memory: false })).toMatchObject({ status: 201, body: [{ memory: false }] });
    else expect((await fork({ memory: true })).body.message).toContain("files but not memory");
    for (const count of [0, 101, 1.5]) expect((await fork({ count })).status).toBe(400);
    expect(await fork({})).toMatchObject({ status: 201, body: [{ memory }] });
    await source.pause();
    expect(await fork({})).toMatchObject({ status: 409, body: { error_code: "sandbox_paused" } });
    expect((await failureOf(source.fork())).message).toContain("paused");
    expect((await team.api("GET", "/v2/sandboxes")).body).toHaveLength(memory ? 3 : 2);
  });

  test("starts as many copies as fit, and gives an error for each of the rest", async ({ startServer }) => {
    const server = await startServer({ pool: 0, overcommit: 3 });
    const capacity = async () => (await server.api("GET", "/capabilities")).body.capacity;
    const { memoryMB } = await capacity();
    const source = await createOn(server, { memoryMB });
    await source.files.write("file", "kept");

    const results = await source.fork({ count: 5 });

    const copies = results.filter((result) => result instanceof Sandbox);
    expect(copies).toHaveLength(2);
    expect(results.filter((result) => result instanceof ServiceBusyError)).toHaveLength(3);
    for (const each of [source, ...copies]) expect(await each.files.read("file")).toBe("kept");
    expect((await capacity()).committedMemoryMB).toBe(3 * memoryMB);
  });
});

test("volumes are shared with forks, left alone by rollbacks, and no part of a snapshot", async ({
  team,
  traits,
}) => {
  await team.api("POST", "/volumes", { name: "data", sizeMB: 16 });
  const source = await team.create({ volumeMounts: { "/data": "data" } });
  await source.files.write("/data/before", "");
  const snapshot = await snapshotOf(source);

  expect((await failureOf(source.createSnapshot({ mode: "full" }))).message).toContain(
    traits.snapshotKeeps === "memory" ? "it has volumes" : "files but not memory",
  );
  const [copy] = (await source.fork()) as [Sandbox];
  await copy.files.write("/data/copy", "");
  await team.rollBack(source, snapshot);

  expect(await sh(source, "ls -m /data")).toBe("before, copy");
  expect(await sh(await team.start(snapshot), "ls -A /data")).toBe("");
});

describe("a rollback", () => {
  test("brings back the files under the same id and tokens, and starts services afresh", async ({ team }) => {
    const sandbox = await team.create({ metadata: SERVICE, envs: { A: "a" } });
    await startsIn(sandbox);
    await sh(sandbox, "echo then > edited; touch deleted");
    const snapshot = await snapshotOf(sandbox);
    const { endAt } = await sandbox.getInfo();

    for (let round = 0; round < 2; round++) {
      await sh(sandbox, "echo later > edited; rm deleted; touch added");
      await background(sandbox, "sleep 600");

      const { status, body } = await team.rollBack(sandbox, snapshot);

      expect({ status, ...body }).toMatchObject({
        status: 200,
        sandboxID: sandbox.sandboxId,
        envdAccessToken: accessTokenOf(sandbox),
        state: "running",
        memory: false,
      });
      expect(await sh(sandbox, "echo $A $(cat edited) *")).toBe("a then deleted edited starts");
      expect(await startsIn(sandbox)).toBe(2);
      expect(await countProcesses(sandbox, "sleep 600")).toBe(0);
    }
    expect((await sandbox.getInfo()).endAt.getTime()).toBeGreaterThanOrEqual(endAt.getTime());
  });

  test("works from either pause, in both directions, and later snapshots build on it", async ({
    server,
    team,
  }) => {
    const sandbox = await team.create();
    await sandbox.files.write("one", "");
    const first = await snapshotOf(sandbox);
    await sandbox.files.write("two", "");
    const second = await snapshotOf(sandbox);

    await sandbox.pause();
    expect((await team.rollBack(sandbox, first)).status).toBe(200);
    await sandbox.files.write("three", "");
    const branch = await snapshotOf(sandbox);
    await sandbox.pause({ mode: "filesystem" });
    expect((await team.rollBack(sandbox, second)).status).toBe(200);

    expect(await sh(await team.start(branch), "echo *")).toBe("one three");
    expect(await team.diff(sandbox, branch)).toEqual(["deleted /home/user/three", "added /home/user/two"]);
    for (const snapshot of [first, second, branch]) await Sandbox.deleteSnapshot(snapshot, team.sdk);
    await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
    await sandbox.pause({ mode: "filesystem" });
    expect(await sh(await sandbox.connect(), "echo *")).toBe("one two");
  });

  test("to a snapshot that is not there changes nothing", async ({ team }) => {
    const sandbox = await team.create();
    await background(sandbox, "sleep 600");

    for (const wanted of ["missing", "base", ""])
      expect((await team.rollBack(sandbox, wanted)).status).toBe(404);

    expect(await countProcesses(sandbox, "sleep 600")).toBe(1);
  });
});
