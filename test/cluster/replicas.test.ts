/** Two replicas and three hosts behave as one server. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, get, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { connect } from "node:tls";
import { Sandbox } from "e2b";
import { describe, expect, onTestFinished, test } from "vitest";
import { user } from "../cli/launcher.ts";
import { until } from "../support/deadlines.ts";
import { frame } from "../support/envd.ts";
import { accessTokenOf, skipWithout } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { FILES_ONLY, PERSISTENT } from "../support/lifecycle.ts";
import { queryOn } from "../support/postgres.ts";
import { recordingOf } from "../support/recordings.ts";
import { background, countProcesses, failureOf, sh, waitFor } from "../support/shell.ts";
import { openAmong, openStreams, startTicker } from "../support/streams.ts";
import { asKey, newTeam, refusalIn } from "../support/teams.ts";
import { content, createVolumeOn } from "../support/volumes.ts";
import { builderOn, fromBase } from "../templates/fixtures.ts";
import { connectThrough, createOnHost, storyOf, useCluster, verdictOf } from "./fixtures.ts";

const cluster = useCluster(
  2,
  { a: {}, b: {}, far: { region: "eu", overcommit: 0.1 } },
  { flags: ["--allow-private", "127.0.0.2"] },
);
const [first, second] = [() => cluster().replicas[0]!, () => cluster().replicas[1]!];
const HERE = { regions: ["default"] };
const IN_EU = { metadata: { "glovebox.region": "eu" } };

/** With a path and headers that `fetch` would not send. */
async function rawStatus(url: string, path: string, headers: object): Promise<number> {
  const [response] = await once(get(url, { path, headers: { ...headers } }), "response");
  return response.resume().statusCode;
}

async function drain(host: string): Promise<void> {
  onTestFinished(async () => {
    await first().control("DELETE", `/hosts/${host}/drain`);
  });
  expect((await first().control("POST", `/hosts/${host}/drain`)).status).toBe(202);
}

describe("any replica", () => {
  test("serves any sandbox's streams and previews, and a revocation at another cuts them", async () => {
    const team = await newTeam(first());
    const member = await team.addKey();
    const made = await member.create({ network: { allowPublicTraffic: false } });
    const sandbox = await Sandbox.connect(made.sandboxId, { ...second().sdk, apiKey: member.apiKey });
    await startTicker(sandbox);
    const streams = await openStreams(second(), sandbox, member.apiKey);
    expect(openAmong(streams)).toHaveLength(8);

    await team.call("DELETE", `/keys/${member.keyID}`);

    expect((await asKey(second(), member).call("GET", "/team")).status).toBe(401);
    await expect.poll(() => openAmong(streams)).toEqual([]);
    expect((await failureOf(sh(made, "true"))).message).toContain("unauthenticated");
  });

  test("shows an app the visitor, and nothing that the cluster says to itself", async () => {
    const team = await newTeam(first());
    const sandbox = await team.create();
    await sandbox.files.write("/tmp/mirror", String.raw`printf 'HTTP/1.0 200 OK\r\n\r\n'; sed '/^.$/q'`);
    await background(sandbox, "socat TCP-LISTEN:3000,fork EXEC:'sh /tmp/mirror'");
    const headers = {
      "E2b-Sandbox-Id": sandbox.sandboxId,
      "E2b-Sandbox-Port": "3000",
      "Glovebox-Envelope": "forged",
    };
    const secrets = { "X-API-Key": team.apiKey, Authorization: `Bearer ${first().connection.controlToken}` };

    const { body } = await until("the app", () =>
      send("GET", second().url, { headers: { ...headers, ...secrets } }).then(
        (reply) => reply.status === 200 && reply,
      ),
    );

    expect(body).toContain("X-Forwarded-For: 127.0.0.1");
    expect(body).not.toMatch(/envelope|e2b_|bearer/i);
  });

  test("sends again the output that a client had not read when it went away", async () => {
    const team = await newTeam(first());
    const sandbox = await team.create();
    const handle = await background(sandbox, `${waitFor("go")}; echo unread; ${waitFor("finish")}`);
    await handle.disconnect();
    const headers = { "X-Access-Token": accessTokenOf(sandbox), "Content-Type": "application/connect+json" };
    const connecting = request(`${second().url}/process.Process/Connect`, { method: "POST", headers });
    const [response] = await once(
      connecting.on("error", () => undefined).end(frame({ process: { pid: handle.pid } })),
      "response",
    );
    await sandbox.files.write("go", "");
    await until("the output to be sent", () => response.read()?.includes(btoa("unread\n")));

    response.socket.resetAndDestroy();

    // The same replica has then seen the reset, and the host too.
    await sh(await connectThrough(second(), sandbox, team), "true");
    const again = await sandbox.commands.connect(handle.pid);
    await sandbox.files.write("finish", "");
    expect((await again.wait()).stdout).toBe("unread\n");
  });

  test("holds a team to its quotas on all hosts together", async () => {
    const team = await newTeam(first(), { sandboxes: 3 });
    const callers = [team, asKey(second(), team)];

    const replies = await Promise.all(
      Array.from({ length: 10 }, (_, index) => callers[index % 2]!.tryCreate()),
    );

    const made = replies
      .filter(({ status }) => status === 201)
      .map(({ body }) => ({ sandboxId: body.sandboxID }));
    expect(made).toHaveLength(3);
    expect(refusalIn(replies.find(({ status }) => status !== 201)!)).toMatchObject({
      status: 429,
      quota: "sandboxes",
    });
    expect((await team.get("/quotas")).used.sandboxes).toBe(3);
    const waiting = callers[1]!.tryCreate({ wait: 30 });
    await team.call("POST", `/sandboxes/${made[0]!.sandboxId}/pause`, {});
    expect((await waiting).status).toBe(201);
    expect((await team.call("POST", `/sandboxes/${made[0]!.sandboxId}/connect`, {})).body.quota).toBe(
      "sandboxes",
    );

    await team.setQuotas({ sandboxes: null, createsPerSecond: 0.01, storedMB: 20 });
    const paced = await Promise.all([0, 1, 0, 1].map((index) => callers[index]!.tryCreate()));
    expect(paced.flatMap(({ body }) => body.quota ?? [])).toEqual(Array(3).fill("createsPerSecond"));
    const stored = await Promise.all(
      callers.map((each, index) => each.call("POST", "/volumes", { name: `v${index}`, sizeMB: 16 })),
    );
    expect(stored.map(({ status }) => status).toSorted((a, b) => a - b)).toEqual([201, 429]);
  });

  test("stops a team whose hosts together have spent its budget", async () => {
    const team = await newTeam(first(), HERE);
    const sandboxes = [await createOnHost(cluster(), team, "a"), await createOnHost(cluster(), team, "b")];
    const { monthlyBudget: spent } = (await team.get("/quotas")).used;

    await team.setQuotas({ monthlyBudget: spent + 0.00005 });

    for (const sandbox of sandboxes)
      await expect.poll(() => storyOf(team, sandbox)).toEqual(["paused budget memory"]);
    expect(await team.eventsUntil("type=quota.exhausted")).toHaveLength(1);
  });

  test("gives a name, or an idempotency key, one sandbox", async () => {
    const team = await newTeam(first());
    const race = async (json: object, more = {}) => {
      const headers = { "X-API-Key": team.apiKey, ...more };
      const ask = (replica) =>
        replica().api("POST", "/v2/sandboxes", { json: { templateID: "base", ...json }, headers });
      return new Set(
        (await Promise.all([first, second, first, second].map(ask))).map(({ body }) => body.sandboxID),
      );
    };

    const ids = [...(await race({ name: "only" })), ...(await race({}, { "Idempotency-Key": "once" }))];

    const listed = await asKey(second(), team).get("/v2/sandboxes?order=asc");
    expect(listed.map(({ sandboxID }) => sandboxID)).toEqual(ids);
    expect((await team.get("/sandboxes/only")).sandboxID).toBe(ids[0]);
    expect(await team.events("type=sandbox.ended")).toEqual([]);
  });

  test("takes the console's sessions of the other, and a link works once", async () => {
    const team = await newTeam(first());
    const sandbox = await team.create();
    const code = (await team.post("/sessions/links")).path.split("=")[1];
    const as = (token: string, more = {}) => ({ headers: { Authorization: `Bearer ${token}`, ...more } });

    const redeemed = await Promise.all(
      [first, second].map((replica) => send("POST", `${replica().url}/sessions/redeem`, as(code))),
    );

    expect(redeemed.map(({ status }) => status).toSorted((a, b) => a - b)).toEqual([201, 401]);
    const { token } = redeemed.find(({ status }) => status === 201)!.body;
    const read = (replica) =>
      send(
        "GET",
        `${replica.url}/files?path=/etc/hostname`,
        as(token, { "E2b-Sandbox-Id": sandbox.sandboxId }),
      );
    for (const replica of [first(), second()]) expect((await read(replica)).status).toBe(200);
    const inDisguise = as(token, { "E2b-Sandbox-Id": sandbox.sandboxId, Connection: "e2b-sandbox-id" });
    expect(await rawStatus(first().url, `/sandboxes/${sandbox.sandboxId}`, inDisguise.headers)).toBe(400);
    await send("DELETE", `${first().url}/sessions/current`, as(token));
    expect((await send("GET", `${second().url}/team`, as(token))).status).toBe(401);
  });

  test("keeps the operator's routes from keys, and a host's port from all but its own", async () => {
    const [team, host] = [await newTeam(first()), cluster().hosts.get("a")!];
    const asking = (name: string) =>
      first().api("GET", "/v1/control/df", { headers: { "X-API-Key": team.apiKey, "Glovebox-Host": name } });

    expect((await asking("nowhere")).body).toEqual((await asking("a")).body);
    for (const path of ["/v2/sandboxes", "/health/../v2/sandboxes"])
      expect(await rawStatus(host.url, path, { "X-API-Key": team.apiKey })).toBe(400);
    expect((await first().control("POST", "/stop", { killSandboxes: true })).body.message).toContain(
      "runs no sandboxes",
    );
    expect((await user(first().home).cli("verify")).stderr).toContain("are on other machines");
  });

  test("has one ledger, which is signed, followed and sent to webhooks, and one account of usage", async () => {
    const team = await newTeam(first(), HERE);
    const received: string[] = [];
    const receiver = createServer((incoming, response) => {
      incoming
        .on("data", (bytes) => received.push(JSON.parse(bytes).data.argv.at(-1)))
        .on("end", () => response.end());
    });
    await once(receiver.listen(0, "127.0.0.2"), "listening");
    onTestFinished(() => receiver.close().closeAllConnections());
    const url = `http://127.0.0.2:${(receiver.address() as AddressInfo).port}`;
    await team.post("/events/webhooks", { name: "commands", url, events: ["command.started"] });
    const sandboxes = [await createOnHost(cluster(), team, "a"), await createOnHost(cluster(), team, "b")];

    for (const [index, sandbox] of sandboxes.entries()) await sh(sandbox, `echo ${index}`);

    await expect.poll(() => received.toSorted()).toEqual(["echo 0", "echo 1"]);
    for (const replica of [first(), second()]) expect(await verdictOf(asKey(replica, team))).toBe("whole");
    expect((await team.usage()).total.sandboxes).toBe((await team.events("type=sandbox.created")).length);
  });
});

describe("what a team keeps", () => {
  test("an image is not taken for the built-in template of its name, whose lane the cluster lacks", async () => {
    const team = await newTeam(first(), HERE);

    const { body } = await team.tryCreate({ templateID: "docker:27" });

    // The tests' servers have no default registry to find it in.
    expect(body.message).toContain('"docker:27" was not found');
  });

  test("a snapshot and a template start on any host, and their chunks go with the last that rests on them", async () => {
    const team = await newTeam(first());
    const { build } = builderOn(first(), team.apiKey);
    await build(fromBase(import.meta.dirname).copy("fixtures.ts", "/tmp/copied"), "built");
    const source = await Sandbox.create("built", team.sdk);
    await sh(source, "head -c 2M /dev/urandom > noise");
    const { snapshotId } = await source.createSnapshot();

    const copy = await Sandbox.create(snapshotId, { ...second().sdk, apiKey: team.apiKey, ...IN_EU });

    expect(await cluster().hostOf(copy, team.apiKey)).toBe("far");
    const sums = "sha256sum noise /tmp/copied";
    expect(await sh(copy, sums)).toBe(await sh(source, sums));
    await Promise.all([
      source.kill(),
      team.call("DELETE", `/snapshots/${encodeURIComponent(snapshotId)}`),
      team.call("DELETE", "/templates/built"),
    ]);
    await sh(copy, "echo more > more");
    const later = await copy.createSnapshot();
    await copy.kill();
    const third = await Sandbox.create(later.snapshotId, {
      ...team.sdk,
      metadata: { "glovebox.region": "default" },
    });
    expect(await sh(third, "cat more; wc -c < noise")).toBe("more\n2097152");
    await Promise.all([
      third.kill(),
      team.call("DELETE", `/snapshots/${encodeURIComponent(later.snapshotId)}`),
    ]);
    await expect.poll(() => cluster().objectsOf("chunks", team.teamID, "eu")).toEqual([]);
  });

  test("deleting a team ends its sandboxes everywhere, and spares what another team has built on it", async () => {
    const [team, other] = [await newTeam(first()), await newTeam(first())];
    await builderOn(first(), team.apiKey).build(fromBase().runCmd("echo shared > /tmp/shared"), "tools");
    await team.call("PATCH", "/v2/templates/tools", { public: true });
    const heir = await Sandbox.create(`${team.name}/tools`, other.sdk);
    const { snapshotId } = await heir.createSnapshot();
    const own = [await team.create(), await team.create(IN_EU)];
    await sh(own[0]!, "echo recorded");
    await createVolumeOn(first(), team);

    expect((await second().control("DELETE", `/teams/${team.teamID}`)).status).toBe(204);

    for (const sandbox of own) expect(await storyOf(team, sandbox)).toEqual(["ended team_deleted"]);
    await expect
      .poll(() =>
        (["chunks", "recordings"] as const).flatMap((kind) => cluster().objectsOf(kind, team.teamID)),
      )
      .toEqual([]);
    expect(await sh(await Sandbox.create(snapshotId, { ...other.sdk, ...IN_EU }), "cat /tmp/shared")).toBe(
      "shared",
    );
  });
});

describe("regions", () => {
  test("a pinned team's sandboxes, snapshots, volumes and recordings stay in its region", async () => {
    const team = await newTeam(first(), { regions: ["eu"] });
    const volume = await createVolumeOn(first(), team);
    const sandbox = await team.create({ volumeMounts: { "/data": volume.name } });
    await sh(sandbox, "echo pinned | tee file");
    await sandbox.createSnapshot();
    expect(await team.get(`/sandboxes/${sandbox.sandboxId}`)).toMatchObject({ host: "far", region: "eu" });
    await sandbox.kill();

    await expect
      .poll(() => cluster().objectsOf("recordings", team.teamID, "eu"))
      .toEqual([sandbox.sandboxId]);
    expect(cluster().objectsOf("chunks", team.teamID, "eu")).not.toEqual([]);
    expect(
      (["chunks", "recordings"] as const).flatMap((kind) => cluster().objectsOf(kind, team.teamID)),
    ).toEqual([]);
    expect(refusalIn(await team.tryCreate({ region: "default" }))).toMatchObject({
      status: 429,
      quota: "regions",
    });
    expect((await team.operator("PATCH", "/quotas", HERE)).body.message).toContain("outside default");
    expect((await team.tryCreate({ region: "mars" })).body.message).toContain("The cluster has: default, eu");
    await drain("far");
    expect(refusalIn(await team.tryCreate())).toMatchObject({ status: 503, quota: "cluster.hosts" });
    expect((await team.call("GET", "/templates")).status).toBe(200);
  });

  test("a sandbox that names its region waits for a host there", async () => {
    const team = await newTeam(first());
    const sandbox = await team.create({ metadata: { ...IN_EU.metadata, "glovebox.name": "waiting" } });

    await drain("far");

    await team.eventsUntil("type=sandbox.released");
    expect(refusalIn(await team.call("POST", "/sandboxes/waiting/connect", {}))).toMatchObject({
      status: 503,
    });
    expect(await team.get("/sandboxes/waiting")).toMatchObject({ state: "paused" });
    await first().control("DELETE", "/hosts/far/drain");
    await expect.poll(() => storyOf(team, sandbox)).toContain("resumed move files");
    expect(await cluster().hostOf(sandbox, team.apiKey)).toBe("far");
  });

  test("a build that is under way keeps its host, takes no other there, and holds up a pin", async () => {
    const team = await newTeam(first(), HERE);
    const hostsOfBuilds = () =>
      cluster().query(`SELECT name FROM builds JOIN members ON members.id = host_id
        WHERE builds.team_id = '${team.teamID}' ORDER BY created_at`);
    const { buildID } = await team.post("/v3/templates", { name: "begun" });
    expect((await team.operator("PATCH", "/quotas", { regions: ["eu"] })).body.message).toContain(
      "has builds",
    );
    await drain((await hostsOfBuilds())[0].name);

    const { build } = builderOn(second(), team.apiKey);
    await build(fromBase(import.meta.dirname).copy("fixtures.ts", "/tmp/copied"), "later");

    expect((await hostsOfBuilds()).map(({ name }) => String(name)).toSorted()).toEqual(["a", "b"]);
    expect((await team.call("POST", `/templates/begun/builds/${buildID}/cancel`)).status).toBe(204);
  });

  test("a region that is full, or slow, fails over to the next that is allowed", async () => {
    const team = await newTeam(first(), { regions: ["eu", "default"] });
    const { memoryMB, overcommit } = (await cluster().listed("far")).capacity;
    const large = { memoryMB: Math.floor(0.6 * memoryMB * overcommit) };
    const regionOf = async ({ sandboxId }) => (await team.get(`/sandboxes/${sandboxId}`)).region;

    const stored = await team.create(large);
    expect(await regionOf(stored)).toBe("eu");
    await sh(stored, "echo kept > file");
    await stored.pause(FILES_ONLY);
    const [filler, spilt] = [await team.create({ ...large, ...IN_EU }), await team.create(large)];
    expect([await regionOf(filler), await regionOf(spilt)]).toEqual(["eu", "default"]);
    expect(await sh(await connectThrough(second(), stored, team), "cat file")).toBe("kept");
    expect(await regionOf(stored)).toBe("default");

    await filler.kill();
    await until("room in eu", async () => (await regionOf(await team.create({ memoryMB: 128 }))) === "eu");
    const { pid } = cluster().hosts.get("far")!;
    process.kill(pid, "SIGSTOP");
    const passedOver = await team.create({ memoryMB: 128 }).finally(() => process.kill(pid, "SIGCONT"));
    expect(await regionOf(passedOver)).toBe("default");
  });
});

describe("draining", () => {
  test("moves running and paused sandboxes, with their ids, files, volumes and recordings", async () => {
    const team = await newTeam(first(), HERE);
    const volume = await createVolumeOn(first(), team);
    const running = await team.create({
      volumeMounts: { "/data": volume.name },
      metadata: { "glovebox.service.nap": "sleep 601" },
    });
    const from = (await cluster().hostOf(running, team.apiKey))!;
    const [paused, persistent] = [
      await createOnHost(cluster(), team, from),
      await createOnHost(cluster(), team, from, { metadata: PERSISTENT }),
    ];
    for (const sandbox of [running, paused, persistent])
      await sh(sandbox, `echo ${sandbox.sandboxId} | tee file; sudo rm /etc/issue`);
    await sh(running, "echo shared > /data/file");
    await paused.pause();
    const { endAt } = await running.getInfo();

    await drain(from);

    // Each of these may find its sandbox on either host, or between them.
    for (const sandbox of [running, persistent]) {
      await until(
        "the move",
        async () => ![from, undefined].includes(await cluster().hostOf(sandbox, team.apiKey)),
      );
      expect(await sh(sandbox, "cat file; test ! -e /etc/issue")).toBe(sandbox.sandboxId);
      expect(await storyOf(team, sandbox)).toEqual([
        "paused move files",
        "moved files",
        "resumed move files",
      ]);
    }
    expect(Math.abs(Number((await running.getInfo()).endAt) - Number(endAt))).toBeLessThan(5000);
    expect(await sh(running, "cat /data/file")).toBe("shared");
    expect((await content(second(), volume, "GET file?path=/file")).body).toBe("shared\n");
    await expect.poll(() => countProcesses(running, "sleep 601")).toBe(1);
    expect(
      (await recordingOf(first(), running, "", team.apiKey)).output.split(running.sandboxId),
    ).toHaveLength(3);
    await expect
      .poll(() => cluster().listed(from))
      .toMatchObject({ state: "draining", running: 0, paused: 0 });
    expect((await paused.getInfo()).state).toBe("paused");
    expect(await sh(await connectThrough(second(), paused, team), "cat file")).toBe(paused.sandboxId);
    expect((await team.usage()).total.sandboxes).toBe((await team.events("type=sandbox.created")).length);
  });

  test("moves the volume of a team that has nothing else, not even a key to encrypt with", async () => {
    const team = await newTeam(first(), HERE);
    const volume = await createVolumeOn(first(), team);
    const [{ name }] = await cluster().query(
      `SELECT members.name FROM volumes JOIN members ON members.id = host_id WHERE volumes.team_id = '${team.teamID}'`,
    );

    await drain(name);

    expect((await team.eventsUntil("type=volume.moved"))[0].data.host).not.toBe(name);
    expect((await content(second(), volume, "GET dir?path=/")).status).toBe(200);
  });

  test("keeps processes in a lane that can", async ({ skip }) => {
    const team = await newTeam(first(), HERE);
    const { available, reason } = (await cluster().listed("a")).lanes.find(({ name }) => name === "gvisor");
    if (!available) skipWithout("gvisor", reason, skip);
    const sandbox = await team.create({ metadata: { "glovebox.lane": "gvisor" } });
    await sh(sandbox, "echo kept > file; setsid sleep 602 > /dev/null 2>&1 &");

    await drain((await cluster().hostOf(sandbox, team.apiKey))!);

    await expect
      .poll(() => storyOf(team, sandbox))
      .toEqual(["paused move memory", "moved memory", "resumed move memory"]);
    expect(await countProcesses(sandbox, "sleep 602")).toBe(1);
    expect(await sh(sandbox, "cat file")).toBe("kept");
  });
});

describe("a host that joins", () => {
  test("for one team serves only that team, through any replica, and can read no other's rows", async () => {
    const [team, other] = [await newTeam(first(), HERE), await newTeam(first(), HERE)];
    const operator = user(first().home);
    expect((await operator.cli("host", "token", "create", "--team", team.name)).stderr).toContain(
      "CREATEROLE",
    );
    await cluster().postgres.asAdmin("ALTER ROLE glovebox CREATEROLE");
    const { token, tokenID } = await operator.json("host", "token", "create", "--team", team.name);
    await other.create();
    await cluster().untilBasePublished();

    const host = await cluster().join("own", first().url, token);

    const sandbox = await connectThrough(second(), await createOnHost(cluster(), team, "own"), team);
    await startTicker(sandbox);
    await sh(sandbox, "head -c 3M /dev/urandom > noise");
    expect(await sandbox.files.read("noise", { format: "bytes" })).toHaveLength(3 * 2 ** 20);
    const { snapshotId } = await sandbox.createSnapshot();
    expect(await cluster().hostOf(await other.create(), other.apiKey)).not.toBe("own");
    expect((await other.get("/hosts")).map(({ name }) => name)).toEqual(["a", "b", "far"]);
    // Its tunnel logs in as its own role, whichever it asks for.
    const asHost = (sql: string) =>
      queryOn(`postgres://glovebox@localhost/glovebox?host=${host.home.store}`, sql);
    for (const table of ["sandboxes", "api_keys", "team_keys", "events", "layers"])
      expect(await asHost(`SELECT DISTINCT team_id FROM ${table}`)).toEqual([{ team_id: team.teamID }]);
    for (const sql of [
      "SELECT * FROM cluster_secrets",
      "SELECT * FROM regions",
      "UPDATE teams SET quotas = '{}'",
    ])
      await expect(asHost(sql)).rejects.toThrow("permission denied");
    expect(readFileSync(join(host.home.store, "authority.json"))).not.toEqual(
      readFileSync(join(first().home.store, "authority.json")),
    );

    await operator.json("host", "drain", "own");
    await expect.poll(() => storyOf(team, sandbox)).toContain("resumed move files");
    expect(await sh(await Sandbox.create(snapshotId, team.sdk), "sha256sum noise")).toBe(
      await sh(sandbox, "sha256sum noise"),
    );
    await operator.json("host", "token", "revoke", tokenID);
    await until("the host to give up", () => !host.running);
    expect(host.log()).toContain("does not accept the join token");
    await cluster().removeHost("own");
    await operator.json("host", "token", "create", "--team", other.name);
    await first().addTeam("doomed");
    await operator.json("host", "token", "create", "--team", "doomed");
    await first().control("DELETE", "/teams/doomed");
    expect(await operator.json("host", "token", "ls")).toHaveLength(1);
  });

  test("is refused with another token, and a peer port with no key", async () => {
    const forged = `gbj_j${"0".repeat(24)}_${"0".repeat(64)}`;
    await expect(cluster().join("stranger", first().url, forged)).rejects.toThrow(
      "does not accept the join token",
    );

    const [{ id, address }] = await cluster().query("SELECT id, address FROM members WHERE name = 'a'");
    const [to, pskCallback] = [
      { host: "127.0.0.1", port: Number(address.split(":")[1]) },
      () => ({ identity: id, psk: Buffer.alloc(32) }),
    ];
    for (const attempt of [{ rejectUnauthorized: false }, { ciphers: "PSK", pskCallback }])
      await expect(once(connect({ ...to, ...attempt }), "secureConnect")).rejects.toThrow(/alert/);
    expect((await cluster().hosts.get("a")!.api("GET", "/v2/sandboxes")).body.message).toContain(
      "API replica",
    );
  });
});
