/** Declares `glovebox team`, and the flag that every command for a team has. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { onOrOff } from "../flags.ts";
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
  const team = program.command("team").description("change a team's settings");

  teamCommand(team, "set", "change a team's settings")
    .requiredOption("--public-previews <on|off>", "whether its previews may be open to all", onOrOff)
    .action(async (options: SetTeamOptions) => (await import("../team.ts")).setTeam(home, options));
}
