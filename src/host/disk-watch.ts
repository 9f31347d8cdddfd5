/** Disks are sparse, so together they can fill the host's. When that is near, a sandbox is stopped. */
import { stat } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { MIB, type Machine } from "../lanes/lane.ts";
import { DANGER_FREE_MIB } from "../lanes/room.ts";
import { freeDiskMiB } from "./capacity.ts";

const INTERVAL_MS = 200;
/** Time for an ended sandbox's disk to be freed, before another is blamed. */
const REMOVAL_MS = 500;
/** By all sandboxes, since the danger began. While they are quiet, something else is filling the disk. */
const MAX_GROWTH_BYTES = 64 * MIB;

export interface Writer {
  machine: Machine;
  /** The images of the volumes that it may write to. */
  volumeImages: string[];
}

interface Disk {
  writers: Machine[];
  bytes: number;
  growth: number;
  /** Whether it stays when its writer is stopped. */
  isKept: boolean;
}

/** Returns a function that stops the watch. */
export function watchDisk(
  folder: string,
  writers: () => Writer[],
  keepsDisk: (id: string) => boolean,
  end: (id: string) => void,
): () => void {
  const baselines = new Map<string, number>();
  let isChecking = false;

  function growthOf(key: string, value: number): number {
    const baseline = Math.min(value, baselines.get(key) ?? value);
    baselines.set(key, baseline);
    return value - baseline;
  }

  async function measure(): Promise<Disk[]> {
    const disks = new Map<string, Disk>();
    for (const { machine, volumeImages } of writers()) {
      const { id } = machine;
      const bytes = await machine.hostDiskBytes().catch(() => 0);
      disks.set(id, { writers: [machine], bytes, growth: growthOf(id, bytes), isKept: keepsDisk(id) });
      for (const image of volumeImages) {
        const size = 512 * ((await stat(image).catch(() => undefined))?.blocks ?? 0);
        const sharers = [...(disks.get(image)?.writers ?? []), machine];
        disks.set(image, { writers: sharers, bytes: size, growth: growthOf(image, size), isKept: true });
      }
    }
    return [...disks.values()];
  }

  /** Nothing tells who wrote to a shared volume, but writing takes CPU time. */
  function workOf(machine: Machine): number {
    try {
      return growthOf(`${machine.id}/cpu`, machine.cpuTimeMs());
    } catch {
      return 0;
    }
  }

  async function check(): Promise<void> {
    if (freeDiskMiB(folder) >= DANGER_FREE_MIB) return baselines.clear();
    const disks = await measure();
    const work = new Map(disks.flatMap((disk) => disk.writers).map((machine) => [machine, workOf(machine)]));
    if (totalGrowth(disks) < MAX_GROWTH_BYTES) return;
    baselines.clear();
    end(chooseAmong(disks).writers.reduce((a, b) => (work.get(b)! > work.get(a)! ? b : a)).id);
    await sleep(REMOVAL_MS);
  }

  const timer = setInterval(() => {
    if (isChecking) return;
    isChecking = true;
    void check().finally(() => (isChecking = false));
  }, INTERVAL_MS).unref();
  return () => clearInterval(timer);
}

/** Ending the largest frees the most. Stopping the writer of one that is kept frees nothing, and helps only if that is what grows. */
function chooseAmong(disks: Disk[]): Disk {
  const kept = disks.filter(({ isKept }) => isKept);
  if (2 * totalGrowth(kept) > totalGrowth(disks)) return kept.reduce((a, b) => (b.growth > a.growth ? b : a));
  return disks.filter(({ isKept }) => !isKept).reduce((a, b) => (b.bytes > a.bytes ? b : a));
}

function totalGrowth(disks: Disk[]): number {
  return disks.reduce((sum, { growth }) => sum + growth, 0);
}
