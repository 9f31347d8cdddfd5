/** The caller's team and its settings. */
import { createRoute, z } from "@hono/zod-openapi";
import { requireOperator } from "../../teams/policies.ts";
import type { Services } from "../services.ts";
import { API_KEY, type App, body, FAILURE, json } from "./route.ts";

const Settings = z.strictObject({ allowPublicPreviews: z.boolean() });
const Team = Settings.extend({ teamID: z.string(), name: z.string() }).openapi("Team");

const TEAM = {
  path: "/team",
  security: API_KEY,
  responses: { 200: json(Team, "The team."), ...FAILURE },
} as const;

const get = createRoute({ ...TEAM, method: "get", summary: "Describe the team" });

const change = createRoute({
  ...TEAM,
  method: "patch",
  summary: "Change the team's settings, for running sandboxes too. Only the operator may",
  request: { body: body(Settings) },
});

export function addTeamRoutes(app: App, { teams }: Services): void {
  const view = (teamID: string): z.infer<typeof Team> => ({ teamID, ...teams.get(teamID) });

  app.openapi(get, (context) => context.json(view(context.get("teamId")), 200));

  app.openapi(change, async (context) => {
    requireOperator(context.var, "change a team's settings");
    await teams.change(context.get("teamId"), context.req.valid("json"));
    return context.json(view(context.get("teamId")), 200);
  });
}
