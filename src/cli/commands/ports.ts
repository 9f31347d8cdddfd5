/** Declares `glovebox link` and `glovebox forward`, the ways to a port in a sandbox. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { type PortPair, portPair, positiveInteger, sandboxPort } from "../flags.ts";
import type { CreateLinkOptions } from "../link.ts";
import type { TeamOptions } from "../team-client.ts";
import { sandboxCommand } from "./declare.ts";

const load = () => import("../link.ts");

export function addPortCommands(program: Command, home: Home): void {
  const link = program.command("link").description("share a preview through an expiring link");

  sandboxCommand(link, "create", "print a signed link to a port of a sandbox", [
    "glovebox link create dev 3000 --expires-in 600",
  ])
    .argument("<sandbox>", "its name, its id or the start of that")
    .argument("<port>", "the port inside", sandboxPort)
    .option("--expires-in <seconds>", "how long the link works (default: an hour)", positiveInteger)
    .action(async (sandbox: string, port: number, options: CreateLinkOptions) =>
      (await load()).createLink(home, sandbox, port, options),
    );

  sandboxCommand(link, "ls <sandbox>", "list a sandbox's links", ["glovebox link ls dev"]).action(
    async (sandbox: string, options: TeamOptions) => (await load()).listLinks(home, sandbox, options),
  );

  sandboxCommand(link, "rm <sandbox> <link>", "revoke a link, by its id", [
    "glovebox link rm dev l81c4",
  ]).action(async (sandbox: string, id: string, options: TeamOptions) =>
    (await load()).removeLink(home, sandbox, id, options),
  );

  sandboxCommand(program, "forward", "carry TCP from a port of 127.0.0.1 to a port of a sandbox", [
    "glovebox forward dev 5432",
    "glovebox forward dev 15432:5432",
  ])
    .argument("<sandbox>", "its name, its id or the start of that")
    .argument("<port>", "the port inside, or LOCAL:PORT to choose the local one too", portPair)
    .action(async (sandbox: string, ports: PortPair, options: TeamOptions) => {
      const { forward } = await import("../forward.ts");
      await forward(home, sandbox, ports, options);
    });
}
