/** `glovebox team`. */
import type { Home } from "../home.ts";
import { TeamClient, type TeamOptions } from "./team-client.ts";
import { note } from "./terminal.ts";

export interface SetTeamOptions extends TeamOptions {
  publicPreviews: boolean;
}

export async function setTeam(home: Home, options: SetTeamOptions): Promise<void> {
  const api = await TeamClient.open(home, options);
  await api.call("PATCH", "/team", { allowPublicPreviews: options.publicPreviews });
  note(
    `Public previews are ${options.publicPreviews ? "allowed" : "forbidden"} for the team ${options.team}.`,
  );
}
