/** Declares `glovebox lane`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import type { TeamOptions } from "../team-client.ts";
import { teamCommand } from "./declare.ts";

export function addLaneCommands(program: Command, home: Home): void {
  const lane = program.command("lane").description("look at the ways to isolate a sandbox");

  teamCommand(lane, "ls", "list the server's lanes, and what each keeps", ["glovebox lane ls"]).action(
    async (options: TeamOptions) => (await import("../lane.ts")).listLanes(home, options),
  );
}
