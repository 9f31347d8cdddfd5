/** The caller's team and its settings. */
import { createRoute, z } from "@hono/zod-openapi";
import { BOUNDARIES } from "../../lanes/lane.ts";
import { requireOperator } from "../../teams/policies.ts";
import { knownLane } from "../../templates/lane-choice.ts";
import type { Services } from "../services.ts";
import { API_KEY, type App, body, FAILURE, json } from "./route.ts";

const DEFAULT_LANE = "The lane of a sandbox for which neither the request nor its template names one.";
const MINIMUM = "No code of the team's starts or resumes in a lane with a weaker boundary.";

const Settings = z.strictObject({
  allowPublicPreviews: z.boolean().optional(),
  defaultLane: z.string().max(64).nullish().describe(DEFAULT_LANE),
  minimumBoundary: z.enum(BOUNDARIES).nullish().describe(MINIMUM),
});

const Team = z
  .object({
    teamID: z.string(),
    name: z.string(),
    allowPublicPreviews: z.boolean(),
    defaultLane: z.string().optional().describe(DEFAULT_LANE),
    minimumBoundary: z.string().optional().describe(MINIMUM),
  })
  .openapi("Team");

const TEAM = {
  path: "/team",
  security: API_KEY,
  responses: { 200: json(Team, "The team."), ...FAILURE },
} as const;

const get = createRoute({ ...TEAM, method: "get", summary: "Describe the team" });

const change = createRoute({
  ...TEAM,
  method: "patch",
  summary: "Change the team's settings. What is left out stays, and null clears. Only the operator may",
  request: { body: body(Settings) },
});

export function addTeamRoutes(app: App, { teams, host }: Services): void {
  const view = (teamID: string): z.infer<typeof Team> => ({ teamID, ...teams.get(teamID) });

  app.openapi(get, (context) => context.json(view(context.get("teamId")), 200));

  app.openapi(change, async (context) => {
    requireOperator(context.var, "change a team's settings");
    const changes = context.req.valid("json");
    if (typeof changes.defaultLane === "string") knownLane(host, changes.defaultLane);
    await teams.change(context.get("teamId"), changes);
    return context.json(view(context.get("teamId")), 200);
  });
}
