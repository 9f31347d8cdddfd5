/** Listing sandboxes, with filters and pages. */
import { unescape } from "node:querystring";
import { createRoute, z } from "@hono/zod-openapi";
import type { Sandbox } from "../../sandboxes/sandbox.ts";
import { cameFrom } from "../../sandboxes/template-names.ts";
import type { Services } from "../services.ts";
import { type App, cursorAt, FAILURE, json, NextCursor, pageSize, READ_ONLY } from "./route.ts";
import { ListedSandbox } from "./schemas.ts";
import { listed, publicState } from "./views.ts";

const Query = z.object({
  metadata: z
    .string()
    .optional()
    .describe("key=value pairs joined by &, with each side and the whole URL-encoded."),
  state: z
    .union([z.string(), z.array(z.string())])
    .refine((states) => /^((running|paused)(,|$))*$/.test(String(states)), {
      error: "it takes running and paused",
    })
    .optional(),
  template: z.string().optional(),
  startedAfter: z.iso.datetime({ offset: true }).optional(),
  order: z.enum(["asc", "desc"]).default("desc"),
  limit: pageSize(100),
  nextToken: NextCursor,
});

const cursorOf = ({ startedAt, id }: Sandbox): string => cursorAt(startedAt, id);

function matcher({
  metadata,
  state,
  template,
  startedAfter,
}: z.infer<typeof Query>): (sandbox: Sandbox) => boolean {
  const pairs = unescape(metadata ?? "")
    .split("&")
    .filter(Boolean)
    .map((pair) => pair.split("=").map((side) => unescape(side.replaceAll("+", " "))));
  return (sandbox) =>
    pairs.every(([key = "", ...value]) => sandbox.metadata[key] === value.join("=")) &&
    (!state || String(state).includes(publicState(sandbox))) &&
    (!template || cameFrom(sandbox, template)) &&
    (!startedAfter || sandbox.startedAt >= Date.parse(startedAfter));
}

export function addListRoutes(app: App, { sandboxes }: Services): void {
  for (const path of ["/v2/sandboxes", "/sandboxes"]) {
    const route = createRoute({
      method: "get",
      path,
      summary: "List sandboxes",
      security: READ_ONLY,
      request: { query: Query },
      responses: {
        200: json(z.array(ListedSandbox), "One page. X-Next-Token leads to the next."),
        ...FAILURE,
      },
    });
    app.openapi(route, async (context) => {
      const query = context.req.valid("query");
      const comesBefore = (a: string, b: string): boolean => (query.order === "asc" ? a < b : a > b);
      // The older route has neither pages nor paused sandboxes.
      const isOlder = path === "/sandboxes";
      const matching = (await sandboxes.everywhere(context.get("teamId")))
        .filter(({ state }) => !isOlder || state === "running")
        .filter(matcher(query));
      const remaining = matching
        .map((sandbox) => ({ sandbox, cursor: cursorOf(sandbox) }))
        .filter(({ cursor }) => !query.nextToken || comesBefore(query.nextToken, cursor))
        .toSorted((a, b) => (comesBefore(a.cursor, b.cursor) ? -1 : 1));
      const page = isOlder ? remaining : remaining.slice(0, query.limit);
      if (page.length < remaining.length) context.header("X-Next-Token", page.at(-1)!.cursor);
      context.header("X-Total-Running", String(matching.filter(({ state }) => state === "running").length));
      return context.json(
        page.map(({ sandbox }) => listed(sandbox)),
        200,
      );
    });
  }
}
