/** Disks are sparse, so together they can fill the host's. When that is near, the fastest-growing sandbox ends. */
import { MIB, type Machine } from "../lanes/lane.ts";
import { freeDiskMiB } from "./capacity.ts";

const INTERVAL_MS = 200;
const DANGER_FREE_MIB = 1536;
/** Growth is counted from when the danger began. It spares quiet sandboxes when something else fills the disk. */
const GUILTY_GROWTH_BYTES = 64 * MIB;

/** Returns a function that stops the watch. */
export function watchDisk(folder: string, machines: () => Machine[], end: (id: string) => void): () => void {
  const baselines = new Map<string, number>();
  let isChecking = false;

  async function check(): Promise<void> {
    if (freeDiskMiB(folder) >= DANGER_FREE_MIB) return baselines.clear();
    let worst = { id: "", growth: 0 };
    for (const machine of machines()) {
      const bytes = await machine.hostDiskBytes().catch(() => 0);
      if (!baselines.has(machine.id)) baselines.set(machine.id, bytes);
      const growth = bytes - baselines.get(machine.id)!;
      if (growth > worst.growth) worst = { id: machine.id, growth };
    }
    if (worst.growth >= GUILTY_GROWTH_BYTES) end(worst.id);
  }

  const timer = setInterval(() => {
    if (isChecking) return;
    isChecking = true;
    void check().finally(() => (isChecking = false));
  }, INTERVAL_MS).unref();
  return () => clearInterval(timer);
}
