/** Declares `glovebox policy`. */
import { type Command, Option } from "commander";
import type { Home } from "../../home.ts";
import { byteCount, collect, positiveInteger } from "../flags.ts";
import type { AttachOptions, SetPolicyOptions } from "../policy.ts";
import type { TeamOptions } from "../team-client.ts";
import { sandboxCommand, teamCommand } from "./declare.ts";

const load = () => import("../policy.ts");

export function addPolicyCommands(program: Command, home: Home): void {
  const policy = program.command("policy").description("say what sandboxes may reach");

  teamCommand(policy, "set <name>", "create or replace a policy, for running sandboxes too", [
    "glovebox policy set python --allow pypi.org:443 --allow files.pythonhosted.org:443",
  ])
    .option("--allow <rule>", "allow this; with no --deny, the rest is denied (repeatable)", collect)
    .option("--deny <rule>", "deny this, unless an --allow covers it (repeatable)", collect)
    .option("--max-connections <count>", "how many a sandbox may have open at once", positiveInteger)
    .option("--max-bytes-per-second <bytes>", "a sandbox's bandwidth", byteCount)
    .option("--max-total-bytes <bytes>", "a sandbox's traffic in all", byteCount)
    .action(async (name: string, options: SetPolicyOptions) => (await load()).setPolicy(home, name, options));

  teamCommand(policy, "ls", "list the policies", ["glovebox policy ls"]).action(
    async (options: TeamOptions) => (await load()).listPolicies(home, options),
  );

  teamCommand(policy, "show <name>", "print a policy's rules and limits, and what it is attached to", [
    "glovebox policy show python",
  ]).action(async (name: string, options: TeamOptions) => (await load()).showPolicy(home, name, options));

  teamCommand(policy, "rm <name>", "remove a policy that nothing uses", ["glovebox policy rm python"]).action(
    async (name: string, options: TeamOptions) => (await load()).removePolicy(home, name, options),
  );

  withTarget(
    teamCommand(policy, "attach <name>", "apply a policy to a template or to the whole team", [
      "glovebox policy attach python --template base",
      "glovebox policy attach python --ceiling --team research",
    ]),
  ).action(async (name: string, options: AttachOptions) =>
    (await load()).setAttached(home, name, true, options),
  );

  withTarget(
    teamCommand(policy, "detach <name>", "undo an attach", ["glovebox policy detach python --template base"]),
  ).action(async (name: string, options: AttachOptions) =>
    (await load()).setAttached(home, name, false, options),
  );

  sandboxCommand(
    policy,
    "suggest <sandbox>",
    "print the tightest allowlist that lets a sandbox's run through",
    ["glovebox policy suggest dev"],
  ).action(async (sandbox: string, options: TeamOptions) =>
    (await load()).suggestPolicy(home, sandbox, options),
  );
}

function withTarget(command: Command): Command {
  return command
    .option("--template <name>", "the sandboxes that are made from this template from now on")
    .addOption(new Option("--ceiling", "all of the team's sandboxes").conflicts("template"));
}
