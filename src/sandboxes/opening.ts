/** What a sandbox needs each time that it begins to run, and what its network settings must pass. */
import { type Egress, holdsCredentials } from "./network.ts";
import type { Context } from "./parts.ts";
import type { Sandbox } from "./sandbox.ts";

/** Lets it onto the network. `usedBytes` is what it has spent of its total there. */
export function openGate({ host, charters, ledger }: Context, sandbox: Sandbox, usedBytes: number): void {
  const { id, teamId, network } = sandbox;
  host.openGate(id, charters.charterOf(teamId, network), {
    usedBytes,
    report: (event) => ledger.note({ teamId, sandboxId: id, ...event }),
  });
}

/** Tells the agent when to stop by itself, should the server be gone by then. */
export function tellLifetime({ host }: Context, { id, endAt }: Sandbox): void {
  // This fails only if the sandbox is pausing or its channel is lost, which the host reports.
  void (async () => host.guest(id).setLifetime(endAt - Date.now()))().catch(() => undefined);
}

export async function checkEgress(
  { charters, host, records }: Context,
  teamId: string,
  egress: Egress,
): Promise<void> {
  charters.check(teamId, egress);
  if (egress.egressProxy || egress.dnsServers) await host.checkCharter(charters.charterOf(teamId, egress));
  if (holdsCredentials(egress)) await records.prepareToSeal(teamId);
}
