import { Sandbox } from "e2b";
import { expect } from "vitest";
import { test } from "../support/fixtures.ts";
import { sandboxRoutes } from "../support/routes.ts";

const NEVER_MADE = "a".repeat(24);

/** What a team is told on each route, with the id taken out so that two sandboxes can be compared. */
async function repliesTo(server, apiKey, sandboxId) {
  const replies = [];
  for (const { method, path, json } of sandboxRoutes(sandboxId)) {
    const { status, body } = await server.api(method, path, { json, headers: { "X-API-Key": apiKey } });
    replies.push({ status, body: JSON.stringify(body).replaceAll(sandboxId, "ID") });
  }
  return replies;
}

test("another team's sandbox looks like one that never existed, running or ended", async ({
  server,
  sandbox,
}) => {
  const stranger = await server.addTeam("strangers");
  const before = await sandbox.getInfo();
  const absent = await repliesTo(server, stranger, NEVER_MADE);
  expect(new Set(absent.map(({ status }) => status))).toEqual(new Set([404]));

  expect(await repliesTo(server, stranger, sandbox.sandboxId)).toEqual(absent);
  expect(await sandbox.getInfo()).toEqual(before);

  const own = await repliesTo(server, server.connection.apiKey, sandbox.sandboxId);
  expect(own.map(({ status }) => status)).toEqual([
    200, 200, 200, 200, 200, 204, 200, 204, 200, 200, 201, 200, 204,
  ]);

  expect(await repliesTo(server, stranger, sandbox.sandboxId)).toEqual(absent);
});

test("another team can neither pause, resume nor serve from a sandbox", async ({ server, create }) => {
  const headers = { "X-API-Key": await server.addTeam("meddlers") };
  const sandbox = await create({ metadata: { "glovebox.service.web": "sleep 600" } });
  const meddle = async () => {
    for (const [method, route, json] of [
      ["POST", "pause", { memory: false }],
      ["POST", "resume", {}],
      ["GET", "services"],
      ["GET", "services/web/logs"],
      ["PUT", "services/web", { command: "true" }],
      ["DELETE", "services/web"],
    ] as const) {
      const reply = await server.api(method, `/sandboxes/${sandbox.sandboxId}/${route}`, { json, headers });
      expect(reply).toMatchObject({ status: 404, body: { message: "The sandbox was not found" } });
    }
  };

  await meddle();
  expect(await sandbox.pause()).toBe(true);
  await meddle();
  expect(await sandbox.getInfo()).toMatchObject({ state: "paused" });
});

test("each team lists and counts its own sandboxes only", async ({ server, create }) => {
  const apiKey = await server.addTeam("listers");
  const [ours, theirs] = await Promise.all([create(), create({ apiKey })]);

  expect(await Sandbox.list(server.sdk).nextItems()).toMatchObject([{ sandboxId: ours.sandboxId }]);
  const { body, headers } = await server.api("GET", "/v2/sandboxes", { headers: { "X-API-Key": apiKey } });
  expect(body).toMatchObject([{ sandboxID: theirs.sandboxId }]);
  expect(headers.get("X-Total-Running")).toBe("1");
});

test("two teams can use the same idempotency key", async ({ server, create }) => {
  const apiKey = await server.addTeam("repeaters");

  const ours = await create({ idempotencyKey: "shared" });
  const theirs = await create({ idempotencyKey: "shared", apiKey });

  expect(theirs.sandboxId).not.toBe(ours.sandboxId);
});
