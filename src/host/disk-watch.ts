/** Disks are sparse, so together they can fill the host's. When that is near, the largest sandbox ends. */
import { setTimeout as sleep } from "node:timers/promises";
import { MIB, type Machine } from "../lanes/lane.ts";
import { freeDiskMiB } from "./capacity.ts";

const INTERVAL_MS = 200;
/** Time for an ended sandbox's disk to be freed, before another is blamed. */
const REMOVAL_MS = 500;
const DANGER_FREE_MIB = 1536;
/** By all sandboxes, since the danger began. While they are quiet, something else is filling the disk. */
const MAX_GROWTH_BYTES = 64 * MIB;

/** Returns a function that stops the watch. */
export function watchDisk(
  folder: string,
  machines: () => Pick<Machine, "id" | "hostDiskBytes">[],
  end: (id: string) => void,
): () => void {
  const baselines = new Map<string, number>();
  let isChecking = false;

  async function check(): Promise<void> {
    if (freeDiskMiB(folder) >= DANGER_FREE_MIB) return baselines.clear();
    let largest = { id: "", bytes: 0 };
    let growth = 0;
    for (const machine of machines()) {
      const bytes = await machine.hostDiskBytes().catch(() => 0);
      const baseline = Math.min(bytes, baselines.get(machine.id) ?? bytes);
      baselines.set(machine.id, baseline);
      growth += bytes - baseline;
      if (bytes > largest.bytes) largest = { id: machine.id, bytes };
    }
    if (growth < MAX_GROWTH_BYTES) return;
    baselines.clear();
    end(largest.id);
    await sleep(REMOVAL_MS);
  }

  const timer = setInterval(() => {
    if (isChecking) return;
    isChecking = true;
    void check().finally(() => (isChecking = false));
  }, INTERVAL_MS).unref();
  return () => clearInterval(timer);
}
