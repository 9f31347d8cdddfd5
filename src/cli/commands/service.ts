/** Declares `glovebox service`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { byteCount } from "../flags.ts";
import type { LogOptions } from "../service.ts";
import type { TeamOptions } from "../team-client.ts";
import { sandboxCommand } from "./declare.ts";

const load = () => import("../service.ts");

export function addServiceCommands(program: Command, home: Home): void {
  const service = program.command("service").description("look at the programs that a sandbox keeps running");

  sandboxCommand(service, "ls <sandbox>", "list a sandbox's services", ["glovebox service ls dev"]).action(
    async (sandbox: string, options: TeamOptions) => (await load()).listServices(home, sandbox, options),
  );

  sandboxCommand(service, "logs <sandbox> <name>", "print the end of a service's log", [
    "glovebox service logs dev web",
  ])
    .option("--bytes <count>", "how much, up to 1048576 (default: 65536)", byteCount)
    .action(async (sandbox: string, name: string, options: LogOptions) =>
      (await load()).printLog(home, sandbox, name, options),
    );
}
