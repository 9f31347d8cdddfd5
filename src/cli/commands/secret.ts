/** Declares `glovebox secret`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { collect } from "../flags.ts";
import type { SetSecretOptions } from "../secret.ts";
import type { TeamOptions } from "../team-client.ts";
import { teamCommand } from "./declare.ts";

const load = () => import("../secret.ts");

export function addSecretCommands(program: Command, home: Home): void {
  const secret = program.command("secret").description("store secrets that sandboxes can use and never see");

  teamCommand(secret, "set <name>", "store or rotate a secret, with the value from stdin or a prompt", [
    "glovebox secret set github --host api.github.com --from-env GITHUB_TOKEN",
    "glovebox secret set github # rotates it",
  ])
    .option("--host <name>", "a host or a wildcard that may be sent the value (repeatable)", collect)
    .option("--method <method>", "only in requests with this method (repeatable)", collect)
    .option("--path <pattern>", "only in requests for this path, such as '/v1/*' (repeatable)", collect)
    .option("--registry <host>", "use the value, USER:PASSWORD, to pull images from this registry")
    .option("--from-env <variable>", "take the value from this variable of yours")
    .allowExcessArguments()
    .action(async (name: string, options: SetSecretOptions, command: Command) => {
      if (command.args.length > 1 || name.includes("=")) {
        command.error(
          "error: only the name is an argument, and each host needs its own --host. Give the value at the prompt, on stdin or with --from-env.",
        );
      }
      await (await load()).setSecret(home, name, options);
    });

  teamCommand(secret, "ls", "list the secrets, without their values", ["glovebox secret ls"]).action(
    async (options: TeamOptions) => (await load()).listSecrets(home, options),
  );

  teamCommand(secret, "rm <name>", "remove a secret, which running sandboxes then cannot use", [
    "glovebox secret rm github",
  ]).action(async (name: string, options: TeamOptions) => (await load()).removeSecret(home, name, options));
}
