/** A sandbox's events, in the shape of E2B's logs. */
import { createRoute, z } from "@hono/zod-openapi";
import type { EventType, StoredEvent } from "../../ledger/ledger.ts";
import type { Services } from "../services.ts";
import { API_KEY, type App, BY_ID, FAILURE, json, pageSize } from "./route.ts";

const WARNINGS: string[] = [
  "network.request_refused",
  "network.lookup_refused",
  "network.more_refusals",
  "service.not_started",
] satisfies EventType[];

const Level = z.enum(["info", "warn"]);

const Logs = z
  .object({
    logs: z.array(
      z.object({
        timestamp: z.iso.datetime(),
        line: z.string().describe("JSON: the event's data, with level, logger and message."),
      }),
    ),
    logEntries: z.array(
      z.object({
        timestamp: z.iso.datetime(),
        level: Level,
        message: z.string().describe("The event's type."),
        fields: z.record(z.string(), z.string()),
      }),
    ),
  })
  .openapi("SandboxLogs");

const logs = createRoute({
  method: "get",
  path: "/sandboxes/{sandboxID}/logs",
  summary: "A sandbox's events as log lines, also after it has ended. Commands' output is not among them",
  security: API_KEY,
  request: {
    params: BY_ID,
    query: z.object({
      start: z.coerce.number().int().min(0).default(0).describe("In Unix milliseconds."),
      limit: pageSize(1000),
    }),
  },
  responses: { 200: json(Logs, "Oldest first, and the same in both lists."), ...FAILURE },
});

function levelOf({ type, data }: StoredEvent): z.infer<typeof Level> {
  return WARNINGS.includes(type) || Reflect.get(data as object, "verdict") === "refused" ? "warn" : "info";
}

function lineOf(event: StoredEvent): z.infer<typeof Logs>["logs"][number] {
  const { type, at, data } = event;
  const line = { ...(data as object), level: levelOf(event), logger: type.split(".")[0], message: type };
  return { timestamp: new Date(at).toISOString(), line: JSON.stringify(line) };
}

function entryOf(event: StoredEvent): z.infer<typeof Logs>["logEntries"][number] {
  const fields = Object.entries(event.data as object).map(
    ([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)] as const,
  );
  return {
    timestamp: new Date(event.at).toISOString(),
    level: levelOf(event),
    message: event.type,
    fields: Object.fromEntries(fields),
  };
}

export function addLogRoute(app: App, { sandboxes, ledger }: Services): void {
  app.openapi(logs, async (context) => {
    const { id } = await sandboxes.getEvenIfEnded(
      context.get("teamId"),
      context.req.valid("param").sandboxID,
    );
    const { start, limit } = context.req.valid("query");
    const events = await ledger.ofSandbox(id, 0, limit, start);
    return context.json({ logs: events.map(lineOf), logEntries: events.map(entryOf) }, 200);
  });
}
