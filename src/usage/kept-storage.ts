/** Meters what teams keep apart from their sandboxes: snapshots, templates, images and volumes. */
import type { Logger } from "pino";
import { Chore } from "../chore.ts";
import { MIB } from "../lanes/lane.ts";
import type { Store } from "../store/store.ts";
import type { StoredBytes } from "../teams/stored-bytes.ts";
import type { Teams } from "../teams/teams.ts";
import type { Volumes } from "../volumes/volumes.ts";
import type { Metering } from "./metering.ts";

const MEASURE_MS = 30_000;

interface Parts {
  store: Store;
  teams: Teams;
  storedBytes: StoredBytes;
  volumes: Volumes;
  metering: Metering;
  log: Logger;
}

/** Call before metering starts. */
export function meterKeptStorage({
  store,
  teams,
  storedBytes,
  volumes,
  metering,
  log,
}: Parts): Pick<Chore, "close"> {
  const subjectOf = (teamId: string) => ({ id: teamId, teamId, template: "", metadata: {} });
  const shapeOf = (teamId: string) => ({ state: "kept", bytes: storedBytes.of(teamId) }) as const;

  /** A volume is reserved whole, and takes only what has been written. */
  async function measure(teamId: string): Promise<void> {
    let unwritten = 0;
    for (const volume of volumes.all().filter((each) => each.teamId === teamId && !each.isBucket))
      unwritten += volume.sizeMiB! * MIB - (await volumes.usedBytes(volume).catch(() => 0));
    metering.setUsedBytes(teamId, Math.max(0, storedBytes.of(teamId) - unwritten));
    if (storedBytes.of(teamId) > 0) return;
    // Unlike a closing, a settling that fails loses nothing.
    await metering.settle(teamId);
    if (storedBytes.of(teamId) === 0) await store.write(...metering.closing(teamId));
  }

  for (const { id } of teams.all())
    if (storedBytes.of(id) > 0) metering.takeUp(subjectOf(id), shapeOf(id), () => Infinity);
  const changed = new Set<string>();
  const follow = (teamId: string): void => {
    if (!metering.has(teamId)) metering.open(subjectOf(teamId), shapeOf(teamId));
    metering.reshape(teamId, shapeOf(teamId));
    changed.add(teamId);
  };
  storedBytes.on("change", follow);
  let measuredAt = -Infinity;
  const chore = new Chore("measure what teams keep", 1000, log, async () => {
    const isTimeForAll = performance.now() - measuredAt > MEASURE_MS;
    if (isTimeForAll) measuredAt = performance.now();
    const due = teams
      .all()
      .filter(({ id }) => changed.delete(id) || (isTimeForAll && storedBytes.of(id) > 0));
    for (const { id } of due) await measure(id);
  });
  return { close: () => (storedBytes.off("change", follow), chore.close()) };
}
