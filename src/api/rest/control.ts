/** The operator's routes. */
import { createRoute, z } from "@hono/zod-openapi";
import type { Services } from "../services.ts";
import { type App, body, CONTROL_TOKEN, FAILURE, json } from "./route.ts";

const Status = z.object({
  pid: z.int(),
  sandboxes: z.int(),
  pool: z.object({ size: z.int(), ready: z.int(), hits: z.int(), misses: z.int() }),
});

const status = createRoute({
  method: "get",
  path: "/control/status",
  summary: "The server's process, its sandboxes and the pool of base",
  security: CONTROL_TOKEN,
  responses: { 200: json(Status, "The status."), ...FAILURE },
});

const stop = createRoute({
  method: "post",
  path: "/control/stop",
  summary: "Stop the server",
  security: CONTROL_TOKEN,
  request: { body: body(z.strictObject({ killSandboxes: z.boolean().default(false) })) },
  responses: { 202: { description: "It is stopping." }, ...FAILURE },
});

const createTeam = createRoute({
  method: "post",
  path: "/control/teams",
  summary: "Create a team and its first key",
  security: CONTROL_TOKEN,
  request: { body: body(z.strictObject({ name: z.string().trim().min(1).max(128) })) },
  responses: {
    201: json(z.object({ teamID: z.string(), apiKey: z.string() }), "The key is shown only here."),
    ...FAILURE,
  },
});

export function addControlRoutes(app: App, services: Services): void {
  const { sandboxes, warmth, teams } = services;

  app.openapi(status, (context) => {
    const { size = 0, ready = 0, hits = 0, misses = 0 } = warmth.baseReport() ?? {};
    return context.json(
      { pid: process.pid, sandboxes: sandboxes.all().length, pool: { size, ready, hits, misses } },
      200,
    );
  });

  app.openapi(stop, (context) => {
    context.env.outgoing.once("close", () => services.stop(context.req.valid("json")));
    return context.body(null, 202);
  });

  app.openapi(createTeam, async (context) => {
    const teamID = await teams.create(context.req.valid("json").name);
    return context.json({ teamID, apiKey: await teams.createKey(teamID) }, 201);
  });
}
