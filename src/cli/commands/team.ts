/** Declares `glovebox team`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { onOrOff } from "../flags.ts";
import type { TeamOptions } from "../team-client.ts";
import type { SetTeamOptions } from "../team.ts";
import type { JsonOption } from "../terminal.ts";
import { jsonCommand, teamCommand } from "./declare.ts";
import { withExamples } from "./examples.ts";

const load = () => import("../team.ts");

export function addTeamCommands(program: Command, home: Home): void {
  const team = program.command("team").description("create, change, stop and delete teams");

  jsonCommand(team, "create <name>", "create a team, and print its first key", [
    "glovebox team create research",
  ]).action(async (name: string, options: { json?: boolean }) =>
    (await load()).createTeam(home, name, options),
  );

  withExamples(team.command("ls"), ["glovebox team ls"])
    .description("list the teams")
    .option("--all", "with those that were deleted")
    .option("--json", "print JSON")
    .action(async (options: { all?: boolean; json?: boolean }) => (await load()).listTeams(home, options));

  jsonCommand(
    team,
    "revoke <name>",
    "stop a team now: refuse its keys, cut its connections and pause its sandboxes",
    ["glovebox team revoke research"],
  ).action(async (name: string, options: JsonOption) => (await load()).revokeTeam(home, name, options));

  jsonCommand(team, "restore <name>", "let a revoked team work again", [
    "glovebox team restore research",
  ]).action(async (name: string, options: JsonOption) => (await load()).restoreTeam(home, name, options));

  jsonCommand(team, "rm <name>", "delete a team with all that it has, and destroy its encryption key", [
    "glovebox team rm research --yes",
  ])
    .option("--yes", "go ahead")
    .action(async (name: string, options: JsonOption & { yes?: boolean }) =>
      (await load()).removeTeam(home, name, options),
    );

  teamCommand(team, "show", "print a team's settings", ["glovebox team show --team research"]).action(
    async (options: TeamOptions) => (await load()).showTeam(home, options),
  );

  teamCommand(team, "set", "change a team's settings", [
    "glovebox team set --team research --recording off --minimum-boundary user-space-kernel",
  ])
    .option("--public-previews <on|off>", "whether its previews may be open to all", onOrOff)
    .option("--recording <on|off>", "whether its commands' output is kept for replay", onOrOff)
    .option("--default-lane <name>", "the lane of its sandboxes that name none")
    .option("--no-default-lane", "use the server's")
    .option(
      "--minimum-boundary <name>",
      "refuse weaker lanes: none, shared-kernel, user-space-kernel or virtual-machine",
    )
    .action(async (options: SetTeamOptions) => (await load()).setTeam(home, options));
}
