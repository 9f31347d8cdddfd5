import { expect } from "vitest";
import { test } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { sandboxRoutes } from "../support/routes.ts";

test("each lane says what it isolates and what it can do", async ({ server }) => {
  const { status, body } = await server.api("GET", "/capabilities");

  expect(status).toBe(200);
  expect(body).toMatchObject({ defaultLane: "container", capacity: expect.any(Object) });
  expect(body.lanes.find(({ name }) => name === "container")).toMatchObject({
    available: true,
    boundary: "shared-kernel",
    pauseKeeps: "memory",
    snapshotKeeps: "files",
    gpu: "none",
    limits: expect.any(Object),
  });
});

test("a lane that cannot run says why and how to fix it, and makes nothing", async ({ startServer }) => {
  const server = await startServer({ runtime: "/no/such/crun" });

  const { body } = await server.api("GET", "/capabilities");
  const refusal = await server.api("POST", "/v2/sandboxes", { json: { templateID: "base" } });

  expect(body.lanes.find(({ name }) => name === "container")).toMatchObject({
    available: false,
    reason: expect.stringContaining("/no/such/crun"),
    fix: expect.stringMatching(/./),
  });
  expect(refusal.status).toBeGreaterThanOrEqual(400);
  expect(refusal.body.message).toContain("/no/such/crun");
  expect(server.sandboxFolders()).toEqual([]);
});

test("the OpenAPI document needs no key, and covers E2B's routes and Glovebox's", async ({ server }) => {
  const { status, body } = await send("GET", `${server.url}/openapi.json`);

  expect(status).toBe(200);
  const documented = Object.entries(body.paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path.replace(/\{\w+\}/, "ID")}`),
  );
  expect(documented).toEqual(
    expect.arrayContaining([
      "POST /v2/sandboxes",
      "GET /v2/sandboxes",
      "GET /capabilities",
      "GET /templates",
      "POST /v3/templates",
      "POST /v2/templates/ID/builds/{buildID}",
      "PUT /pools/ID",
      ...sandboxRoutes("ID").map(({ method, path }) => `${method} ${path}`),
    ]),
  );
});
