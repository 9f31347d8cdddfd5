/** Reading, following and verifying the ledger. */
import { createRoute, z } from "@hono/zod-openapi";
import { GloveboxError } from "../../errors.ts";
import { Holds } from "../../holds.ts";
import { typesMatching } from "../../ledger/events.ts";
import type { Filter } from "../../ledger/search.ts";
import { auditViewOf } from "../../webhooks/payloads.ts";
import { clientGone } from "../http.ts";
import type { Services } from "../services.ts";
import { sendLines } from "./lines.ts";
import { type App, body, FAILURE, json, listOf, SCOPES, TeamFilter, teamInScope } from "./route.ts";

const MAX_STREAMS_PER_TEAM = 32;

const Time = z.iso.datetime({ offset: true }).transform(Date.parse).optional();
const EventId = z.coerce.number().int().min(0).optional();

const Filters = z.object({
  team: TeamFilter,
  sandbox: z.string().max(256).optional().describe("An id, or the name of one that has not ended."),
  key: z.string().max(64).optional().describe('A key\'s id, or "operator".'),
  type: listOf(z.string().max(64), 64).optional().describe('Types, or subjects such as "command".'),
  since: Time,
  until: Time.describe("Not included."),
});

const Event = z
  .object({
    id: z.int(),
    at: z.iso.datetime(),
    teamID: z.string(),
    team: z.string(),
    keyID: z
      .string()
      .optional()
      .describe('A key\'s id, or "operator". Absent for what the server did by itself.'),
    keyName: z.string().optional(),
    sandboxID: z.string().optional(),
    type: z.string(),
    data: z.unknown(),
    hash: z.string().optional().describe("Absent for about a second."),
  })
  .openapi("AuditEvent");

const Checkpoint = z
  .object({
    teamId: z.string(),
    kind: z.enum(["head", "base"]),
    count: z.int(),
    hash: z.string(),
    at: z.int(),
    signature: z.string(),
  })
  .openapi("Checkpoint");

const Verdict = z.object({
  teamID: z.string(),
  team: z.string(),
  checked: z.int().describe("The events that were found whole."),
  expired: z.int().describe("Those that retention has removed."),
  problem: z.string().optional(),
  eventId: z.int().optional(),
});

const Paging = {
  limit: z.coerce.number().int().min(1).max(1000).default(100),
  order: z.enum(["asc", "desc"]).default("desc"),
  nextToken: EventId,
};

const Streaming = {
  after: EventId.describe("An event's id. Absent means from the oldest."),
  follow: z.stringbool().default(false).describe("Goes on as events come."),
};

function routesFor({ prefix, security }: (typeof SCOPES)[number]) {
  const byTeam = z.object({ team: TeamFilter });
  return {
    list: createRoute({
      method: "get",
      path: `${prefix}/audit`,
      summary: "A page of events. Samples of metrics are left out unless their type is asked for",
      security,
      request: { query: Filters.extend(Paging) },
      responses: { 200: json(z.array(Event), "X-Next-Token leads to the next page."), ...FAILURE },
    }),
    stream: createRoute({
      method: "get",
      path: `${prefix}/audit/export`,
      summary: "All the events that match, oldest first",
      security,
      request: { query: Filters.extend(Streaming) },
      responses: {
        200: { description: "JSON Lines.", content: { "application/x-ndjson": { schema: Event } } },
        ...FAILURE,
      },
    }),
    checkpoints: createRoute({
      method: "get",
      path: `${prefix}/audit/checkpoints`,
      summary: "A signed statement of how far the ledger has got, to keep somewhere else",
      security,
      request: { query: byTeam },
      responses: {
        200: json(
          z.object({ version: z.int(), publicKey: z.string(), checkpoints: z.array(Checkpoint) }),
          "One for each team.",
        ),
        ...FAILURE,
      },
    }),
    verify: createRoute({
      method: "post",
      path: `${prefix}/audit/verify`,
      summary: "Check that no event was edited, removed or moved, also against checkpoints from earlier",
      security,
      request: { query: byTeam, body: body(z.object({ checkpoints: z.array(Checkpoint).default([]) })) },
      responses: { 200: json(z.array(Verdict), "One for each team."), ...FAILURE },
    }),
  };
}

export function addAuditRoutes(app: App, services: Services): void {
  const { ledger, teams, sandboxes } = services;
  const streams = new Holds();
  const teamsIn = (teamId: string | undefined) => (teamId ? [teams.get(teamId)] : teams.all());

  async function filterOf(teamId: string | undefined, query: z.infer<typeof Filters>): Promise<Filter> {
    const { sandbox, key, type, since, until } = query;
    const named = sandbox ? await sandboxes.named(teamId, sandbox) : [];
    const types = type && [...new Set(type.flatMap(typesMatching))];
    return { teamId, sandboxId: named.length === 1 ? named[0]!.id : sandbox, by: key, types, since, until };
  }

  for (const { list, stream, checkpoints, verify } of SCOPES.map(routesFor)) {
    app.openapi(list, async (context) => {
      const { team, limit, order, nextToken, ...query } = context.req.valid("query");
      const filter = await filterOf(teamInScope(teams, context.var, team), query);
      const place = order === "desc" ? { newestFirst: true, before: nextToken } : { after: nextToken };
      const found = await ledger.find(
        { ...filter, isNarrative: !filter.types },
        { ...place, limit: limit + 1 },
      );
      if (found.length > limit) context.header("X-Next-Token", String(found[limit - 1]!.id));
      return context.json(
        found.slice(0, limit).map((event) => auditViewOf(services, event)),
        200,
      );
    });

    app.openapi(stream, async (context) => {
      const { team, after = 0, follow, ...query } = context.req.valid("query");
      const filter = await filterOf(teamInScope(teams, context.var, team), query);
      const reader = context.get("teamId") ?? "";
      if (streams.count(reader) >= MAX_STREAMS_PER_TEAM)
        throw new GloveboxError(
          "limit_reached",
          `${MAX_STREAMS_PER_TEAM} exports of events are open, which is the most. Close one.`,
        );
      const signal = clientGone(context.env.outgoing);
      async function* lines(): AsyncGenerator<string> {
        const before = (await ledger.lastId()) + 1;
        await ledger.seal();
        const batches = follow ? ledger.follow(filter, after, signal) : ledger.batches(filter, after, before);
        for await (const events of batches) {
          yield events.map((event) => `${JSON.stringify(auditViewOf(services, event))}\n`).join("");
        }
      }
      const how = { type: "application/x-ndjson", isEndless: follow };
      return sendLines(context, services.log, how, lines()).finally(streams.take([reader]));
    });

    app.openapi(checkpoints, async (context) => {
      const chosen = teamsIn(teamInScope(teams, context.var, context.req.valid("query").team));
      const heads = await Promise.all(chosen.map(({ id }) => ledger.checkpoint(id)));
      const broken = chosen.find((_team, index) => !heads[index]);
      if (broken)
        throw new GloveboxError(
          "corrupt",
          `The team "${broken.name}" has no valid checkpoint. Run "glovebox audit verify".`,
        );
      return context.json(
        { version: 1, publicKey: ledger.publicKey, checkpoints: heads.map((head) => head!) },
        200,
      );
    });

    app.openapi(verify, async (context) => {
      const teamId = teamInScope(teams, context.var, context.req.valid("query").team);
      const witnesses = context.req
        .valid("json")
        .checkpoints.filter((each) => (teamId ?? each.teamId) === each.teamId);
      if (witnesses.length === 0 && context.req.valid("json").checkpoints.length > 0)
        throw new GloveboxError(
          "invalid_argument",
          "None of the checkpoints is this team's. Give the ones that were made for it.",
        );
      const verdicts: z.infer<typeof Verdict>[] = [];
      for (const { id, name } of teamsIn(teamId)) {
        const own = witnesses.filter((each) => each.teamId === id);
        verdicts.push({ teamID: id, team: name, ...(await ledger.verify(id, own)) });
      }
      for (const { teamId: teamID } of witnesses.filter(
        (each) => !verdicts.some(({ teamID: id }) => id === each.teamId),
      ))
        verdicts.push({
          teamID,
          team: teamID,
          checked: 0,
          expired: 0,
          problem: "A checkpoint names this team, and the database has none such.",
        });
      return context.json(verdicts, 200);
    });
  }
}
