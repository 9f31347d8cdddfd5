/** Declares `glovebox team`, and the flag that every command for a team has. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { onOrOff } from "../flags.ts";
import type { ListOptions } from "../team-client.ts";
import type { SetTeamOptions } from "../team.ts";

export function teamCommand(parent: Command, nameAndArguments: string, description: string): Command {
  return parent
    .command(nameAndArguments)
    .description(description)
    .option("--team <name>", "the team to act for", "default");
}

export function listCommand(parent: Command, nameAndArguments: string, description: string): Command {
  return teamCommand(parent, nameAndArguments, description).option("--json", "print JSON");
}

export function addTeamCommands(program: Command, home: Home): void {
  const team = program.command("team").description("show or change a team's settings");

  listCommand(team, "show", "print a team's settings").action(async (options: ListOptions) =>
    (await import("../team.ts")).showTeam(home, options),
  );

  teamCommand(team, "set", "change a team's settings")
    .option("--public-previews <on|off>", "whether its previews may be open to all", onOrOff)
    .option("--default-lane <name>", "the lane of its sandboxes that name none")
    .option("--no-default-lane", "use the server's")
    .option(
      "--minimum-boundary <name>",
      "refuse weaker lanes: none, shared-kernel, user-space-kernel or virtual-machine",
    )
    .action(async (options: SetTeamOptions) => (await import("../team.ts")).setTeam(home, options));
}
