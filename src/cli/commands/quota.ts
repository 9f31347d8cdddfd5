/** Declares `glovebox quota`. */
import { type Command, InvalidArgumentError } from "commander";
import type { Home } from "../../home.ts";
import { duration } from "../flags.ts";
import type { TeamOptions } from "../team-client.ts";
import { teamCommand } from "./declare.ts";

const load = () => import("../quota.ts");

function amount(text: string): number {
  if (/^\d{1,12}(\.\d+)?$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Expected a number with no unit, or "none".');
}

const names = (text: string): string[] =>
  text
    .toLowerCase()
    .split(/[\s,]+/)
    .filter(Boolean);

/** By the name that the API has for each. */
const QUOTAS: Record<string, [flag: string, help: string, parse?: (text: string) => unknown]> = {
  sandboxes: ["--sandboxes <count>", "running at once"],
  createsPerSecond: ["--creates-per-second <rate>", "with a burst of as many"],
  cpuCount: ["--cpus <count>", "the sum of the running sandboxes' limits"],
  cpuRequest: ["--cpu-requests <count>", "the sum of what they reserve"],
  memoryMB: ["--memory <MiB>", "the sum of their memory limits"],
  memoryRequestMB: ["--memory-requests <MiB>", "the sum of what they reserve"],
  diskSizeMB: ["--disk <MiB>", "the sum of its sandboxes' disks"],
  gpuCount: ["--gpus <count>", "the cards that its sandboxes hold"],
  storedMB: ["--stored <MiB>", "snapshots, templates, images and volumes"],
  egressMB: ["--egress <MiB>", "what its sandboxes may send in a month"],
  lifetimeSeconds: [
    "--lifetime <duration>",
    "how long a sandbox may run without a pause, such as 1h",
    duration,
  ],
  lanes: ["--lanes <names>", "the lanes that it may use, such as gvisor,microvm", names],
  regions: [
    "--regions <names>",
    "in a cluster: the only ones that it may use, best first, such as eu,uk",
    names,
  ],
  monthlyBudget: ["--budget <amount>", "for a month, at the server's prices"],
};

export function addQuotaCommands(program: Command, home: Home): void {
  const quota = program.command("quota").description("limit how much a team may have");

  teamCommand(quota, "show", "print a team's quotas, and how much of each it is using", [
    "glovebox quota show --team research",
  ]).action(async (options: TeamOptions) => (await load()).showQuotas(home, Object.keys(QUOTAS), options));

  const set = teamCommand(quota, "set", 'change quotas; "none" lifts one', [
    "glovebox quota set --team research --sandboxes 50 --budget 200",
    "glovebox quota set --team research --budget none",
  ]);
  const changes: Record<string, unknown> = {};
  for (const [name, [flag, help, parse = amount]] of Object.entries(QUOTAS))
    set.option(flag, help, (text) => (changes[name] = text.toLowerCase() === "none" ? null : parse(text)));
  set.action(async (options: TeamOptions) => {
    if (Object.keys(changes).length === 0) set.error("error: give at least one quota.");
    await (await load()).setQuotas(home, Object.keys(QUOTAS), changes, options);
  });
}
