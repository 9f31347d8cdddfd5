import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { Sandbox, Secret, Volume } from "e2b";
import { expect } from "vitest";
import { test } from "../support/fixtures.ts";
import { NO_TRACES, tracesOf } from "../support/host.ts";
import { sh } from "../support/shell.ts";
import { newTeam, withDatabase } from "../support/teams.ts";
import { builderOn, fromBase } from "../templates/fixtures.ts";

const OWNED = [
  "team_keys",
  "secrets",
  "policies",
  "layers",
  "chunks",
  "snapshots",
  "volumes",
  "templates",
  "builds",
  "tags",
  "pools",
  "cache",
  "recordings",
];

function tablesWithRowsOf(server, { teamID }) {
  return withDatabase(server, (database) =>
    OWNED.filter(
      (table) => database.prepare(`SELECT 1 FROM ${table} WHERE team_id = ?`).all([teamID]).length > 0,
    ),
  );
}

function filesUnder(folder: string): string[] {
  return readdirSync(folder, { recursive: true })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
}

async function furnishedTeam(server) {
  const team = await newTeam(server);
  await Secret.create("token", "value", team.sdk);
  await team.call("PUT", "/policies/closed", { allowOut: [] });
  await builderOn(server, team.apiKey).build(fromBase().runCmd("echo built > note"), "app");
  await team.call("PUT", "/pools/app", { min: 1 });
  const volume = await Volume.create("data", team.sdk);
  const [running, paused] = [await team.create({ volumeMounts: { "/data": volume } }), await team.create()];
  await sh(paused, "echo private | tee note");
  await team.post(`/sandboxes/${paused.sandboxId}/snapshots`, { name: "kept", durable: true });
  await team.get(`/sandboxes/${paused.sandboxId}/recording`);
  await paused.pause();
  await expect.poll(() => tablesWithRowsOf(server, team)).toEqual(OWNED);
  return { team, sandboxes: [running, paused] };
}

async function expectGone(server, { team, sandboxes }) {
  const { blobs, layers, volumes, recordings, root } = server.home;
  await expect.poll(() => tablesWithRowsOf(server, team)).toEqual([]);
  await expect.poll(() => [blobs, layers, volumes, recordings].flatMap(filesUnder)).toEqual([]);
  for (const { sandboxId } of sandboxes)
    await expect.poll(() => tracesOf(root, sandboxId)).toEqual(NO_TRACES);
  expect((await team.call("GET", "/team")).status).toBe(401);
}

test("deleting a team removes all that it has, destroys its key, and keeps its record", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  const furnished = await furnishedTeam(server);
  const { team } = furnished;
  const [{ sealed }] = withDatabase(server, (database) =>
    database.prepare("SELECT sealed FROM team_keys").all(),
  );
  const filesWithKey = () =>
    filesUnder(server.home.store).filter((path) => readFileSync(path).includes(sealed));
  expect(filesWithKey()).not.toEqual([]);

  expect((await server.control("DELETE", `/teams/${team.name}`)).status).toBe(204);

  expect(filesWithKey()).toEqual([]);
  await expectGone(server, furnished);
  await server.crash();
  await server.restart();
  expect(await team.events("type=team.deleted,sandbox.ended")).toMatchObject([
    { keyID: "operator", data: { name: team.name } },
    { data: { reason: "team_deleted" } },
    { data: { reason: "team_deleted" } },
  ]);
  expect((await team.usage()).total.sandboxes).toBe(2);
  expect(
    (await server.control("POST", `/audit/verify?team=${team.teamID}`, {})).body[0].problem,
  ).toBeUndefined();
  expect((await server.control("POST", `/teams/${team.teamID}/restore`)).status).toBe(404);
  const namesake = await server.addTeam(team.name);
  expect((await server.api("GET", "/audit", { headers: { "X-API-Key": namesake } })).body).toHaveLength(2);
  expect((await server.control("DELETE", "/teams/default")).body.message).toMatch(/cannot be deleted/);
});

test("a client that left with requests in its pipeline does not hold up its team's deletion", async ({
  server,
}) => {
  const team = await newTeam(server);
  const { hostname, port } = new URL(server.url);
  const follow = `GET /audit/export?follow=true HTTP/1.1\r\nHost: ${hostname}\r\nX-API-Key: ${team.apiKey}\r\n\r\n`;
  const socket = connect(Number(port), hostname);
  socket.write(follow + follow);
  await once(socket, "data");
  socket.destroy();

  expect((await server.control("DELETE", `/teams/${team.name}`)).status).toBe(204);
  expect(await team.events("type=team.deleted")).toHaveLength(1);
  expect(tablesWithRowsOf(server, team)).toEqual([]);
});

test("a deletion that a crash cut short is finished by the next server", async ({ startServer }) => {
  const server = await startServer({ pool: 0 });
  const furnished = await furnishedTeam(server);
  await server.crash();
  withDatabase(server, (database) =>
    database.prepare("UPDATE teams SET status = 'deleting' WHERE id = ?").run([furnished.team.teamID]),
  );

  await server.restart();

  await expectGone(server, furnished);
});

test("what a team stores just as it is deleted goes too", async ({ startServer }) => {
  const server = await startServer({ pool: 0 });
  const team = await newTeam(server);
  const sandbox = await team.create();
  await sh(sandbox, "head -c 30M /dev/urandom > data");
  const calls = ["a", "b", "c"].flatMap((name) => [
    team.call("POST", `/sandboxes/${sandbox.sandboxId}/snapshots`, { name }),
    team.call("POST", "/volumes", { name }),
    team.call("POST", "/secrets", { name, value: "value" }),
    team.tryCreate(),
  ]);
  const settled = Promise.allSettled(calls);
  await Promise.any(calls);

  await server.control("DELETE", `/teams/${team.name}`);
  await settled;
  await server.stop();
  await server.restart();

  await expectGone(server, { team, sandboxes: [sandbox] });
  expect((await server.status()).sandboxes).toBe(0);
});

test("another team's snapshot of its public template outlives it, also in the blob store alone", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  const [author, user] = [await newTeam(server), await newTeam(server)];
  await builderOn(server, author.apiKey).build(fromBase().runCmd("echo built > note"), "app");
  await author.call("PATCH", "/v2/templates/app", { public: true });
  const sandbox = await Sandbox.create(`${author.name}/app`, user.sdk);
  await user.post(`/sandboxes/${sandbox.sandboxId}/snapshots`, { name: "mine", durable: true });
  await sandbox.kill();
  await server.control("POST", "/prune", {});

  expect((await server.control("DELETE", `/teams/${author.name}`)).status).toBeLessThan(300);

  expect((await user.get("/snapshots/mine")).durable).toBe(true);
  await server.control("POST", "/prune", {});
  await server.stop();
  await server.restart();
  expect([tablesWithRowsOf(server, author), filesUnder(server.home.layers)]).toEqual([[], []]);
  expect(await sh(await Sandbox.create("mine", user.sdk), "cat note")).toBe("built");
});
