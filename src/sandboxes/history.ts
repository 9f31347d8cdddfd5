/** What the ledger tells of a sandbox's use over time. */
import type { Sample } from "../host/host.ts";
import type { NewEvent } from "../ledger/events.ts";
import type { Parts } from "./parts.ts";
import type { Sandbox } from "./sandbox.ts";

const HOUR_MS = 3600_000;
const MAX_SAMPLES = 10_000;

type Row = [
  at: number,
  cpuPercent: number,
  used: number,
  cache: number,
  disk: number,
  cpuCount: number,
  memoryMiB: number,
];

export function eventOfSamples({ id, teamId }: Sandbox, samples: Sample[]): NewEvent {
  const rows = samples.map(({ at, cpuPercent, usedBytes, cacheBytes, diskUsedBytes, resources }): Row => [
    at,
    Math.round(cpuPercent * 100) / 100,
    usedBytes,
    cacheBytes,
    diskUsedBytes,
    resources.cpuCount,
    resources.memoryMiB,
  ]);
  return { teamId, by: undefined, sandboxId: id, type: "metrics.sampled", data: { rows } };
}

/** Oldest first. The host has those of the last hour since it last began to run, and the ledger those before. */
export async function samplesOf(
  { host, ledger }: Pick<Parts, "host" | "ledger">,
  { id, resources }: Sandbox,
  {
    since = Date.now() - HOUR_MS,
    until = Infinity,
  }: { since?: number | undefined; until?: number | undefined },
): Promise<Sample[]> {
  const recent = await host.samples(id);
  const older: Sample[] = [];
  for await (const { data } of ledger.each({ sandboxId: id, types: ["metrics.sampled"], since })) {
    for (const [at, cpuPercent, usedBytes, cacheBytes, diskUsedBytes, cpuCount, memoryMiB] of (
      data as { rows: Row[] }
    ).rows) {
      if (at >= (recent[0]?.at ?? Infinity) || at > until) continue;
      older.push({
        at,
        cpuPercent,
        usedBytes,
        cacheBytes,
        diskUsedBytes,
        resources: { ...resources, cpuCount, memoryMiB },
      });
    }
    if (older.length >= MAX_SAMPLES) break;
  }
  return [...older, ...recent].filter(({ at }) => at >= since && at <= until);
}
