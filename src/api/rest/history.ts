/** What a sandbox has used, and what has happened to it. */
import { createRoute, z } from "@hono/zod-openapi";
import type { Services } from "../services.ts";
import { API_KEY, type App, BY_ID, FAILURE, json, pageSize } from "./route.ts";
import { Metric, SandboxEvent } from "./schemas.ts";
import { metric } from "./views.ts";

const UnixSeconds = z.coerce.number().min(0).optional();

const metrics = createRoute({
  method: "get",
  path: "/sandboxes/{sandboxID}/metrics",
  summary: "A sample for every 5 s of the last hour, and one taken now",
  security: API_KEY,
  request: { params: BY_ID, query: z.object({ start: UnixSeconds, end: UnixSeconds }) },
  responses: { 200: json(z.array(Metric), "Oldest first."), ...FAILURE },
});

const events = createRoute({
  method: "get",
  path: "/sandboxes/{sandboxID}/events",
  summary: "A sandbox's events, also after it has ended",
  security: API_KEY,
  request: {
    params: BY_ID,
    query: z.object({ limit: pageSize(1000), nextToken: z.coerce.number().int().min(0).default(0) }),
  },
  responses: {
    200: json(z.array(SandboxEvent), "Oldest first. X-Next-Token leads to the next page."),
    ...FAILURE,
  },
});

export function addHistoryRoutes(app: App, { sandboxes, ledger }: Services): void {
  app.openapi(metrics, async (context) => {
    const sandbox = await sandboxes.get(context.get("teamId"), context.req.valid("param").sandboxID);
    const { start = 0, end = Infinity } = context.req.valid("query");
    const all = (await sandboxes.samples(sandbox)).map(metric);
    return context.json(
      all.filter(({ timestampUnix }) => timestampUnix >= start && timestampUnix <= end),
      200,
    );
  });

  app.openapi(events, async (context) => {
    const sandbox = await sandboxes.getEvenIfEnded(
      context.get("teamId"),
      context.req.valid("param").sandboxID,
    );
    const { limit, nextToken } = context.req.valid("query");
    const found = await ledger.ofSandbox(sandbox.id, nextToken, limit + 1);
    const page = found.slice(0, limit);
    if (found.length > limit) context.header("X-Next-Token", String(nextToken + limit));
    return context.json(
      page.map(({ type, at, data }) => ({ type, at: new Date(at).toISOString(), data })),
      200,
    );
  });
}
