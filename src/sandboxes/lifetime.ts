/** How long a sandbox may run without a pause, by its team's quota and its lane's limit. */
import { invalid } from "../errors.ts";
import { overQuota, UNTIL_RAISED_S } from "../teams/quotas.ts";
import { knownLane } from "../templates/lane-choice.ts";
import type { Parts } from "./parts.ts";
import type { Placed, Sandbox } from "./sandbox.ts";

/** For a time that the caller chose. */
export function checkLifetime({ teams, host }: Parts, { teamId, lane }: Placed, lifetimeMs: number): void {
  const { quotas } = teams.get(teamId);
  const { lifetimeSeconds: most = Infinity } = knownLane(host, lane).limits;
  const problem = `this sandbox would run for ${Math.ceil(lifetimeMs / 1000)}. Give it a shorter timeout`;
  if (lifetimeMs > 1000 * most) throw invalid(`The ${lane} lane allows ${most} seconds, and ${problem}.`);
  if (lifetimeMs > 1000 * (quotas.lifetimeSeconds ?? Infinity))
    throw overQuota(quotas, "lifetimeSeconds", problem, UNTIL_RAISED_S);
}

/** For a time that the caller left open, or that only says "at least". */
export function endWithinQuota(
  { teams, host }: Parts,
  { teamId, lane, runningSince }: Placed & Pick<Sandbox, "runningSince">,
  endAt: number,
): number {
  const limits = [teams.get(teamId).quotas, knownLane(host, lane).limits];
  return Math.min(
    endAt,
    ...limits.map(({ lifetimeSeconds = Infinity }) => runningSince + 1000 * lifetimeSeconds),
  );
}
