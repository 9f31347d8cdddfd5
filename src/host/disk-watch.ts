/** Disks are sparse, so together they can fill the host's. When that is near, a sandbox is stopped. */
import { setTimeout as sleep } from "node:timers/promises";
import { MIB, type Machine } from "../lanes/lane.ts";
import { freeDiskMiB } from "./capacity.ts";

const INTERVAL_MS = 200;
/** Time for an ended sandbox's disk to be freed, before another is blamed. */
const REMOVAL_MS = 500;
const DANGER_FREE_MIB = 1536;
/** By all sandboxes, since the danger began. While they are quiet, something else is filling the disk. */
const MAX_GROWTH_BYTES = 64 * MIB;

interface Writer {
  id: string;
  bytes: number;
  growth: number;
  keepsDisk: boolean;
}

/** Returns a function that stops the watch. */
export function watchDisk(
  folder: string,
  machines: () => Pick<Machine, "id" | "hostDiskBytes">[],
  keepsDisk: (id: string) => boolean,
  end: (id: string) => void,
): () => void {
  const baselines = new Map<string, number>();
  let isChecking = false;

  async function check(): Promise<void> {
    if (freeDiskMiB(folder) >= DANGER_FREE_MIB) return baselines.clear();
    const writers: Writer[] = [];
    for (const machine of machines()) {
      const { id } = machine;
      const bytes = await machine.hostDiskBytes().catch(() => 0);
      const baseline = Math.min(bytes, baselines.get(id) ?? bytes);
      baselines.set(id, baseline);
      writers.push({ id, bytes, growth: bytes - baseline, keepsDisk: keepsDisk(id) });
    }
    if (growthOf(writers) < MAX_GROWTH_BYTES) return;
    baselines.clear();
    end(chooseAmong(writers).id);
    await sleep(REMOVAL_MS);
  }

  const timer = setInterval(() => {
    if (isChecking) return;
    isChecking = true;
    void check().finally(() => (isChecking = false));
  }, INTERVAL_MS).unref();
  return () => clearInterval(timer);
}

/** Ending the largest frees the most. Stopping one that keeps its disk frees nothing, and helps only if it is the one that writes. */
function chooseAmong(writers: Writer[]): Writer {
  const keeping = writers.filter(({ keepsDisk }) => keepsDisk);
  if (2 * growthOf(keeping) > growthOf(writers))
    return keeping.reduce((a, b) => (b.growth > a.growth ? b : a));
  return writers.filter(({ keepsDisk }) => !keepsDisk).reduce((a, b) => (b.bytes > a.bytes ? b : a));
}

function growthOf(writers: Writer[]): number {
  return writers.reduce((sum, { growth }) => sum + growth, 0);
}
