/** `glovebox team`. */
import { invalid } from "../errors.ts";
import type { Home } from "../home.ts";
import { type ListOptions, TeamClient, type TeamOptions } from "./team-client.ts";
import { note, printJson, printLines } from "./terminal.ts";

export interface SetTeamOptions extends TeamOptions {
  publicPreviews?: boolean;
  defaultLane?: string | false;
  minimumBoundary?: string;
}

interface Team {
  allowPublicPreviews: boolean;
  defaultLane?: string;
  minimumBoundary?: string;
}

export async function showTeam(home: Home, options: ListOptions): Promise<void> {
  const team = await (await TeamClient.open(home, options)).call<Team>("GET", "/team");
  if (options.json) return printJson(team);
  await printLines([
    `Public previews:  ${team.allowPublicPreviews ? "on" : "off"}`,
    `Default lane:     ${team.defaultLane ?? "the server's"}`,
    `Minimum boundary: ${team.minimumBoundary ?? "none"}`,
  ]);
}

export async function setTeam(home: Home, options: SetTeamOptions): Promise<void> {
  const { team, publicPreviews, defaultLane, minimumBoundary } = options;
  if ((publicPreviews ?? defaultLane ?? minimumBoundary) === undefined)
    throw invalid("Give --public-previews, --default-lane or --minimum-boundary.");
  const api = await TeamClient.open(home, options);
  await api.call("PATCH", "/team", {
    allowPublicPreviews: publicPreviews,
    defaultLane: defaultLane === false ? null : defaultLane,
    minimumBoundary: minimumBoundary === "none" ? null : minimumBoundary,
  });
  if (publicPreviews !== undefined)
    note(`Public previews are ${publicPreviews ? "allowed" : "forbidden"} for the team ${team}.`);
  if (defaultLane !== undefined)
    note(`The default lane of the team ${team} is ${defaultLane || "the server's"}.`);
  if (minimumBoundary === "none") note(`The team ${team} may use any lane.`);
  else if (minimumBoundary !== undefined)
    note(
      `The minimum boundary of the team ${team} is ${minimumBoundary}. Sandboxes in weaker lanes run on until they pause or end.`,
    );
}
