/** `snapshot`, `diff`, `rollback`, `service` and `volume`. */
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { writeConnection } from "../../src/connection.ts";
import { locateHome } from "../../src/home.ts";
import { temporaryFolder } from "../images/folders.ts";
import { test } from "../support/fixtures.ts";
import { glovebox } from "./launcher.ts";

test("a snapshot is taken, compared with, rolled back to, listed and removed", async ({
  server,
  sandbox,
}) => {
  const run = (...args: string[]) => glovebox(server.home, args);
  const { sandboxId } = sandbox;
  await server.addTeam("other");
  await sandbox.commands.run("echo 1 >kept; echo 1 >changed; echo 1 >deleted");
  await server.api("POST", `/sandboxes/${sandboxId}/snapshots`, { json: { name: "good" } });

  const created = await run("snapshot", "create", sandboxId, "--name", "good", "--durable");
  await sandbox.commands.run(String.raw`echo 22 >changed; rm deleted; touch $'new\n\e[2Jline'`);
  const [since, ever, table, all, foreign] = await Promise.all([
    run("diff", sandboxId, "good"),
    run("diff", sandboxId, "--json"),
    run("snapshot", "ls"),
    run("snapshot", "ls", "--all", "--sandbox", sandboxId, "--json"),
    run("rollback", sandboxId, "good", "--team", "other"),
  ]);

  expect(created).toMatchObject({ status: 0, stdout: "default/good:default\n" });
  expect(since.stdout.split("\n").filter((line) => line.includes("/home/user/"))).toEqual([
    "M /home/user/changed",
    "D /home/user/deleted",
    String.raw`A /home/user/new\u000a\u001b[2Jline`,
  ]);
  expect(JSON.parse(ever.stdout).changes).toContainEqual({
    change: "added",
    type: "file",
    path: "/home/user/kept",
  });
  expect(table.stdout).toMatch(
    new RegExp(`^ID +NAME.*\nn\\w+ +default/good:default +${sandboxId} +base .* yes .*\n$`),
  );
  expect(JSON.parse(all.stdout)).toHaveLength(2);
  expect(foreign).toMatchObject({ status: 125, stderr: expect.stringContaining("not found") });

  expect((await run("rollback", sandboxId, "default/good:default")).status).toBe(0);
  expect((await sandbox.commands.run("cat changed deleted")).stdout).toBe("1\n1\n");
  expect((await run("snapshot", "rm", "default/good:default")).status).toBe(0);
  expect((await server.api("GET", "/snapshots?superseded=true")).body).toEqual([]);
});

test("services are listed, and their logs cannot drive the terminal", async ({ server, create }) => {
  const command = String.raw`printf 'ready\n\e]0;title\a\n'; exec sleep 600`;
  const { sandboxId } = await create({ metadata: { "glovebox.service.web": command } });
  await expect
    .poll(async () => (await server.api("GET", `/sandboxes/${sandboxId}/services/web/logs`)).body.text)
    .toContain("\u0007");

  const [list, log, unknown] = await Promise.all([
    glovebox(server.home, ["service", "ls", sandboxId]),
    glovebox(server.home, ["service", "logs", sandboxId, "web", "--bytes", "17"]),
    glovebox(server.home, ["service", "logs", sandboxId, "db"]),
  ]);

  expect(list.stdout).toMatch(/^NAME +PID +USER +COMMAND\nweb +\d+ +user +printf/);
  expect(log.stdout).toBe("ready\n\\u001b]0;title\\u0007\n");
  expect(unknown).toMatchObject({ status: 125, stderr: expect.stringContaining("It has: web") });
});

test("a volume is created, listed and removed", async ({ server }) => {
  const created = await glovebox(server.home, ["volume", "create", "data", "--size", "16"]);
  const listed = await glovebox(server.home, ["volume", "ls"]);
  const removed = await glovebox(server.home, ["volume", "rm", "data"]);

  expect(created.stdout).toMatch(/^v\w+\n$/);
  expect(listed.stdout).toMatch(new RegExp(`^${created.stdout.trim()} +data +disk +16 MiB `, "m"));
  expect(removed.status).toBe(0);
  expect((await server.api("GET", "/volumes")).body).toEqual([]);
});

test("a bucket's keys come from the AWS variables", async () => {
  // It stands in for the server, so that nothing is dialled.
  const bodies: unknown[] = [];
  const mock = createServer((request, response) => {
    void text(request).then((body) => {
      if (body) bodies.push(JSON.parse(body));
      response.end(JSON.stringify({ pid: process.pid, volumeID: "v1" }));
    });
  });
  await once(mock.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void mock.close());
  const [home, url] = [
    locateHome(temporaryFolder()),
    `http://127.0.0.1:${(mock.address() as AddressInfo).port}`,
  ];
  mkdirSync(home.clients);
  writeConnection(home, 0, { version: 1, url, domain: "", apiKey: "", controlToken: "", pid: process.pid });
  const env = {
    AWS_ACCESS_KEY_ID: "id",
    AWS_SECRET_ACCESS_KEY: "key",
    AWS_SESSION_TOKEN: "token",
    AWS_REGION: "mine",
  };
  const create = (flags: string, changes = {}) =>
    glovebox(home, ["volume", "create", "data", ...flags.split(" ")], { env: { ...env, ...changes } });

  const results = await Promise.all([
    create(`--bucket s3://files/team/a --endpoint ${url}`),
    create("--bucket s3://files", { AWS_SECRET_ACCESS_KEY: "" }),
    create("--bucket s3://id:canary@files"),
    create("--bucket s3://files --size 16"),
    create("--region mine"),
  ]);

  const keys = { accessKeyId: "id", secretAccessKey: "key", sessionToken: "token" };
  expect(bodies).toEqual([
    { name: "data", bucket: { name: "files", prefix: "team/a", endpoint: url, region: "mine", ...keys } },
  ]);
  expect(results.map(({ stderr }) => stderr)).toEqual([
    "",
    expect.stringContaining("Export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
    expect.stringMatching(/^glovebox: --bucket takes s3:\/\/NAME[^@]*$/),
    expect.stringContaining("cannot be used with"),
    expect.stringContaining("Give --bucket too"),
  ]);
});
