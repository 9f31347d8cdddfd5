/** Declares `glovebox gpu`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import type { JsonOption } from "../terminal.ts";
import { jsonCommand } from "./declare.ts";

export function addGpuCommands(program: Command, home: Home): void {
  const gpu = program.command("gpu").description("manage the cards that the server lends");

  jsonCommand(gpu, "ls", "list the cards, with each one's state, sandbox and busy fraction", [
    "glovebox gpu ls",
  ]).action(async (options: { json?: boolean }) => (await import("../gpu.ts")).listCards(home, options));

  jsonCommand(gpu, "retry <card>", "check and clean a quarantined card again", [
    'glovebox gpu retry "$CARD"',
  ]).action(async (card: string, options: JsonOption) =>
    (await import("../gpu.ts")).retryCard(home, card, options),
  );
}
