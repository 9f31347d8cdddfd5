import { createInterface } from "node:readline";
import { Sandbox, Secret, Volume } from "e2b";
import { expect, onTestFinished } from "vitest";
import { glovebox, launch } from "../cli/launcher.ts";
import { test } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { attempt, background, sh } from "../support/shell.ts";
import { newTeam, withDatabase } from "../support/teams.ts";
import { builderOn, fromBase } from "../templates/fixtures.ts";

const jsonLines = (text: string) =>
  text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

test("commands and file calls are recorded under the key that made each", async ({ server }) => {
  const team = await newTeam(server);
  const [ada, bob] = [await team.addKey({ name: "ada" }), await team.addKey({ name: "bob" })];
  const own = await ada.create();
  const shared = await Sandbox.connect(own.sandboxId, bob.sdk);

  await attempt(own, "exit 7", { user: "root" });
  const { pid } = await background(shared, "sleep 600", { stdin: true });
  for (const sandbox of [own, own, shared]) await sandbox.commands.sendStdin(pid, "typed");
  await shared.commands.kill(pid);
  await team.eventsUntil("type=command.ended", 2);
  await expect(sh(own, "true", { user: "nobody-here" })).rejects.toThrow(/nobody-here/);
  await own.files.write("a", "private text");
  await shared.files.read("a");
  await send("GET", await own.downloadUrl("missing"));
  await shared.files.makeDir("d");
  await shared.files.rename("a", "d/b");
  await own.files.list("d");
  await own.files.exists("d/b");
  await (await own.files.watchDir("d", () => {})).stop();
  await own.files.remove("d");
  await shared.kill();

  const events = await team.events(`sandbox=${own.sandboxId}`);
  expect(events.map(({ keyName, type, data }) => [keyName, type, data])).toMatchObject([
    ["ada", "sandbox.created", {}],
    ["bob", "sandbox.timeout_set", {}],
    ["bob", "sandbox.shared", {}],
    ["ada", "command.started", { user: "root", argv: ["/bin/bash", "-l", "-c", "exit 7"] }],
    ["ada", "command.ended", { exitCode: 7 }],
    ["bob", "command.started", { user: "user" }],
    ["ada", "command.joined", { pid }],
    ["bob", "command.signalled", { signal: 9 }],
    ["bob", "command.ended", { signal: 9 }],
    ["ada", "command.not_started", { user: "nobody-here" }],
    ["ada", "file.written", { path: "a", user: "user" }],
    ["bob", "file.read", { path: "a" }],
    ["ada", "file.read", { path: "missing", error: "not_found" }],
    ["bob", "file.folder_made", { path: "d" }],
    ["bob", "file.moved", { path: "a", to: "d/b" }],
    ["ada", "file.listed", { path: "d" }],
    ["ada", "file.examined", { path: "d/b" }],
    ["ada", "file.watched", { path: "d" }],
    ["ada", "file.removed", { path: "d" }],
    ["bob", "sandbox.ended", { reason: "killed" }],
  ]);
  expect(JSON.stringify(events)).not.toContain("private text");
});

test("every change that a key asks for names that key, and what the server does by itself names none", async ({
  server,
}) => {
  const team = await newTeam(server);
  const sandbox = await team.create();
  const path = `/sandboxes/${sandbox.sandboxId}`;
  await team.call("DELETE", `/keys/${(await team.addKey()).keyID}`);
  await team.call("PATCH", "/team", { recordOutput: false });
  await Secret.create("token", "value", team.sdk);
  await team.call("DELETE", "/secrets/token");
  await team.call("PUT", "/policies/closed", { allowOut: [] });
  await team.call("DELETE", "/policies/closed");
  await (await Volume.create("data", team.sdk)).makeDir("/d", { apiUrl: server.url });
  await team.call("DELETE", "/volumes/data");
  await builderOn(server, team.apiKey).build(fromBase().runCmd("true"), "app");
  await team.post("/templates/tags", { target: "app", tags: ["v1"] });
  await team.call("PUT", "/pools/app", { min: 0 });
  await team.call("DELETE", "/templates/app");
  await team.call("PATCH", `${path}/resources`, { memoryMB: 256 });
  await team.call("PUT", `${path}/network`, { allow_internet_access: false });
  await team.call("PUT", `${path}/services/web`, { command: "sleep 600" });
  await team.call("DELETE", `${path}/links/${(await team.post(`${path}/links`, { port: 80 })).linkID}`);
  await sandbox.createSnapshot({ name: "kept" });
  await team.post(`${path}/rollback`, { snapshotID: "kept" });
  await team.call("DELETE", "/snapshots/kept");
  await team.post(`${path}/fork`);
  await sandbox.pause();
  await sandbox.connect();
  await team.setQuotas({ sandboxes: 9 });
  await sandbox.setTimeout(1000);
  await team.eventsUntil("type=sandbox.ended");

  const typesBy = async (key) =>
    new Set((await team.events()).filter(({ keyID }) => keyID === key).map(({ type }) => type));
  expect([...(await typesBy("operator"))]).toEqual(["team.created", "key.created", "quota.set"]);
  expect([...(await typesBy(undefined))]).toEqual(["sandbox.ended"]);
  expect([...(await typesBy(team.keyID))].join(" ")).toBe(
    "sandbox.created key.created key.revoked team.changed secret.created secret.deleted policy.set policy.deleted " +
      "volume.created volume.content_called volume.deleted build.started build.step_started build.finished " +
      "template.tagged pool.set template.deleted sandbox.resized sandbox.network_set sandbox.services_set " +
      "sandbox.link_added sandbox.link_revoked sandbox.snapshot_taken sandbox.paused sandbox.rolled_back " +
      "snapshot.deleted sandbox.forked sandbox.resumed sandbox.timeout_set",
  );
});

test("every filter and order agrees with reading all events, even after the clock was set back", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  const teams = [await newTeam(server), await newTeam(server)];
  const [TYPES, START] = [["command.started", "command.ended", "file.read"], Date.UTC(2026, 0)];
  await server.stop();
  withDatabase(server, (database) => {
    const insert = database.prepare(
      "INSERT INTO events (team_id, sandbox_id, type, at, data, actor) VALUES (?, ?, ?, ?, '{}', ?)",
    );
    database.exec("BEGIN");
    for (let n = 0; n < 6000; n++)
      insert.run([
        teams[n % 2].teamID,
        `s${n % 7}`,
        TYPES[n % 3],
        START + 1000 * (n < 4000 ? n : n - 2500),
        `k${n % 5}`,
      ]);
    database.exec("COMMIT");
  });
  await server.restart();
  const all = jsonLines((await server.control("GET", "/audit/export")).body);
  const time = (seconds) => new Date(START + 1000 * seconds).toISOString();
  const FILTERS = [
    [`team=${teams[0].name}`, (event) => event.team === teams[0].name],
    ["sandbox=s3", (event) => event.sandboxID === "s3"],
    ["key=k2", (event) => event.keyID === "k2"],
    ["type=Command.*", (event) => event.type.startsWith("command.")],
    [`since=${time(3200)}`, (event) => event.at >= time(3200)],
    [`until=${time(1800)}`, (event) => event.at < time(1800)],
  ];

  for (let choice = 0; choice < 2 ** FILTERS.length; choice++) {
    const chosen = FILTERS.filter((_, index) => choice & (1 << index));
    const [query, order] = [chosen.map(([text]) => text).join("&"), choice % 3 ? "asc" : "desc"];
    const found = [];
    for (let next = ""; next !== null;) {
      const { body, headers } = await server.control(
        "GET",
        `/audit?${query}&order=${order}&limit=900${next}`,
      );
      found.push(...body.map(({ id }) => id));
      next = headers.get("X-Next-Token") && `&nextToken=${headers.get("X-Next-Token")}`;
    }
    const expected = all.filter((event) => chosen.every(([, keeps]) => keeps(event))).map(({ id }) => id);
    expect(found.join(), query).toBe((order === "asc" ? expected : expected.toReversed()).join());
  }
  expect((await server.control("GET", "/audit?type=command.run")).body.message).toMatch(/command\.started, /);
});

test("the CLI lists, follows and exports, and what a sandbox's user typed stays text", async ({ server }) => {
  const team = await newTeam(server);
  const sandbox = await team.create({ metadata: { "glovebox.name": "worker" } });
  await sh(sandbox, "true '\x1b]0;title\x07\u009b\nforged line'");
  const audit = (...args) => glovebox(server.home, ["audit", ...args, "--team", team.name]);

  const { stdout } = await audit("--sandbox", "worker", "--type", "command.started", "--since", "1h");
  expect(stdout).toMatch(
    new RegExp(
      `^\\S+Z  ${team.name}  ${team.keyID}\\(first\\)  ${sandbox.sandboxId}  command.started  pid=.*forged line.*\n$`,
    ),
  );
  expect(stdout.trim()).not.toMatch(/\p{Cc}/u);
  expect((await audit("--type", "command.started", "--since", "1970-01-01")).stdout).toBe(stdout);
  expect(await team.events("sandbox=Worker&type=command.started")).toHaveLength(1);
  expect(jsonLines((await audit("-n", "2", "--json")).stdout).map(({ type }) => type)).toEqual([
    "command.started",
    "command.ended",
  ]);
  const exported = jsonLines((await audit("export")).stdout);
  expect(exported).toEqual(await team.events());
  expect(exported.filter(({ hash }) => !hash)).toEqual([]);

  const follower = launch(server.home, [
    "audit",
    "-f",
    "-n",
    "1",
    "--json",
    "--team",
    team.name,
    "--type",
    "command.started",
  ]);
  onTestFinished(() => void follower.kill());
  const seen = [];
  createInterface({ input: follower.stdout }).on("line", (line) =>
    seen.push(JSON.parse(line).data.argv[3].slice(0, 6)),
  );
  await expect.poll(() => seen).toHaveLength(1);
  for (const word of ["a", "b", "c"]) await sh(sandbox, `echo ${word}`);
  await expect.poll(() => seen.slice(1)).toEqual(["echo a", "echo b", "echo c"]);
});

test("E2B's routes for events, logs and metrics tell the same story", async ({ server }) => {
  const team = await newTeam(server);
  const [first, second] = [await team.create({ metadata: { user: "ada" } }), await team.create()];
  await first.setTimeout(600_000);
  await first.createSnapshot();
  await first.pause();
  await first.connect();
  await first.pause();
  await first.kill();

  const story = await team.get(`/events/sandboxes/${first.sandboxId}?orderAsc=true`);
  expect(story.map(({ type }) => type.replace("sandbox.lifecycle.", "")).join(" ")).toBe(
    "created updated checkpointed paused resumed paused killed",
  );
  expect(story.at(-1)).toMatchObject({
    sandboxId: first.sandboxId,
    sandboxTeamId: team.teamID,
    sandboxTemplateId: "base",
    eventData: { sandbox_metadata: { user: "ada" }, kill_reason: "killed" },
  });
  const listed = await team.get(
    "/events/sandboxes?types=sandbox.lifecycle.created&types=sandbox.lifecycle.killed&offset=1&limit=1",
  );
  expect(listed).toMatchObject([{ type: "sandbox.lifecycle.created", sandboxId: second.sandboxId }]);

  const logs = async (query) =>
    (await team.get(`/v2/sandboxes/${first.sandboxId}/logs?${query}`)).logs.map(({ message }) => message);
  expect(await logs("direction=backward&limit=2")).toEqual(["sandbox.ended", "sandbox.paused"]);
  expect([await logs("search=resumed"), await logs("level=warn"), await logs("search=nothing")]).toEqual([
    ["sandbox.resumed"],
    [],
    [],
  ]);

  const latest = await team.get(`/sandboxes/metrics?sandbox_ids=${first.sandboxId},${second.sandboxId}`);
  expect(latest).toEqual({
    sandboxes: { [second.sandboxId]: expect.objectContaining({ memTotal: 512 * 2 ** 20 }) },
  });
  const points = await team.get(`/teams/${team.teamID}/metrics?start=${Math.floor(Date.now() / 1000) - 600}`);
  expect([
    points[0].concurrentSandboxes,
    Math.max(...points.map((point) => point.concurrentSandboxes)),
  ]).toEqual([0, 2]);
  expect(points.reduce((sum, { sandboxStartRate }) => sum + 5 * sandboxStartRate, 0)).toBeCloseTo(3);
});

test("a sandbox's metrics outlive a pause and a restart", async ({ startServer }) => {
  const server = await startServer({ pool: 0 });
  const team = await newTeam(server);
  const sandbox = await team.create();
  await expect.poll(async () => (await sandbox.getMetrics()).length).toBeGreaterThan(1);
  const [first] = await sandbox.getMetrics();

  await sandbox.pause();
  await server.stop();
  await server.restart();
  await sandbox.connect();

  expect((await sandbox.getMetrics())[0]).toEqual(first);
  expect((await team.events()).map(({ type }) => type)).not.toContain("metrics.sampled");
});
