/** E2B's routes for what a sandbox uses, and for how many sandboxes a team runs. */
import { createRoute, z } from "@hono/zod-openapi";
import { GloveboxError, invalid } from "../../errors.ts";
import { concurrencyOf } from "../../sandboxes/concurrency.ts";
import { samplesOf } from "../../sandboxes/history.ts";
import type { Services } from "../services.ts";
import { type App, BY_ID, FAILURE, json, listOf, READ_ONLY } from "./route.ts";
import { Metric } from "./schemas.ts";
import { metric } from "./views.ts";

const DAY_S = 24 * 3600;
const [USUAL_SPAN_S, MAX_SPAN_S] = [7 * DAY_S, 92 * DAY_S];
const [MIN_STEP_S, MAX_POINTS] = [5, 720];

const UnixSeconds = z.coerce.number().min(0).optional();
const Span = z.object({ start: UnixSeconds, end: UnixSeconds });
const BY_TEAM = z.object({ teamID: z.string() });
const Stamp = z.object({ timestamp: z.iso.datetime(), timestampUnix: z.int() });

const latest = createRoute({
  method: "get",
  path: "/sandboxes/metrics",
  summary: "A sample of each of these sandboxes that is running, taken now",
  security: READ_ONLY,
  request: { query: z.object({ sandbox_ids: listOf(z.string().max(256), 100) }) },
  responses: { 200: json(z.object({ sandboxes: z.record(z.string(), Metric) }), "By id."), ...FAILURE },
});

const history = createRoute({
  method: "get",
  path: "/sandboxes/{sandboxID}/metrics",
  summary: "A sample for every 5 s of the last hour, or since start, and one taken now",
  security: READ_ONLY,
  request: { params: BY_ID, query: Span },
  responses: { 200: json(z.array(Metric), "Oldest first."), ...FAILURE },
});

const ofTeam = createRoute({
  method: "get",
  path: "/teams/{teamID}/metrics",
  summary: "How many sandboxes ran and started, over the last week or since start",
  security: READ_ONLY,
  request: { params: BY_TEAM, query: Span },
  responses: {
    200: json(
      z.array(Stamp.extend({ concurrentSandboxes: z.int(), sandboxStartRate: z.number() })),
      "Oldest first.",
    ),
    ...FAILURE,
  },
});

const peak = createRoute({
  method: "get",
  path: "/teams/{teamID}/metrics/max",
  summary: "The highest of those",
  security: READ_ONLY,
  request: {
    params: BY_TEAM,
    query: Span.extend({ metric: z.enum(["concurrent_sandboxes", "sandbox_start_rate"]) }),
  },
  responses: { 200: json(Stamp.extend({ value: z.number() }), "The peak, and when it was."), ...FAILURE },
});

/** Must come before the routes that would take `metrics` for a sandbox's id. */
export function addMetricRoutes(app: App, services: Services): void {
  const { sandboxes, host } = services;

  async function pointsOf(own: string, teamId: string, span: z.infer<typeof Span>) {
    if (teamId !== own)
      throw new GloveboxError("not_found", "The team was not found. GET /team gives the key's own.");
    const now = Date.now() / 1000;
    const { end = now, start = Math.min(end, now) - USUAL_SPAN_S } = span;
    if (start > Math.min(end, now) || start < now - MAX_SPAN_S)
      throw invalid(`start must be before end, and within the last ${MAX_SPAN_S / DAY_S} days.`);
    const stepS = Math.max(MIN_STEP_S, Math.ceil((now - start) / MAX_POINTS));
    const running = (await sandboxes.everywhere(teamId)).filter(({ state }) => state === "running").length;
    const intervals = await concurrencyOf(services, teamId, running, {
      since: 1000 * Math.floor(start),
      stepMs: 1000 * stepS,
    });
    return intervals
      .filter(({ at }) => at <= 1000 * end)
      .map(({ at, concurrent, started }) => ({
        timestamp: new Date(at).toISOString(),
        timestampUnix: at / 1000,
        concurrentSandboxes: concurrent,
        sandboxStartRate: started / stepS,
      }));
  }

  app.openapi(latest, async (context) => {
    const own = context.req
      .valid("query")
      .sandbox_ids.filter((id) => sandboxes.find(id)?.teamId === context.get("teamId"));
    const samples = await Promise.all(
      own.map(async (id) => [id, (await host.samples(id).catch(() => [])).at(-1)] as const),
    );
    return context.json(
      {
        sandboxes: Object.fromEntries(
          samples.flatMap(([id, sample]) => (sample ? [[id, metric(sample)]] : [])),
        ),
      },
      200,
    );
  });

  app.openapi(history, async (context) => {
    const sandbox = await sandboxes.get(context.get("teamId"), context.req.valid("param").sandboxID);
    const { start, end } = context.req.valid("query");
    const span = { since: start && 1000 * Math.ceil(start), until: end && 1000 * Math.floor(end) + 999 };
    return context.json((await samplesOf(services, sandbox, span)).map(metric), 200);
  });

  app.openapi(ofTeam, async (context) =>
    context.json(
      await pointsOf(context.get("teamId"), context.req.valid("param").teamID, context.req.valid("query")),
      200,
    ),
  );

  app.openapi(peak, async (context) => {
    const { metric: name, ...span } = context.req.valid("query");
    const field = name === "concurrent_sandboxes" ? "concurrentSandboxes" : "sandboxStartRate";
    const points = await pointsOf(context.get("teamId"), context.req.valid("param").teamID, span);
    const {
      timestamp,
      timestampUnix,
      [field]: value,
    } = points.reduce((a, b) => (b[field] > a[field] ? b : a));
    return context.json({ timestamp, timestampUnix, value }, 200);
  });
}
