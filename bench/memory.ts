/** Memory, as the kernel reports it. */
import { readFileSync } from "node:fs";

const SAMPLE_INTERVAL_MS = 20;

function readMiB(file: string, field: string): number {
  const [, kibibytes] = new RegExp(`^${field}:\\s+(\\d+) kB`, "m").exec(readFileSync(file, "utf8")) ?? [];
  return Number(kibibytes) / 1024;
}

/** `MemAvailable` plus the benchmark's own memory, so that its garbage collector does not move the figure. */
export function availableMiB(): number {
  return readMiB("/proc/meminfo", "MemAvailable") + readMiB("/proc/self/status", "RssAnon");
}

export function residentMiB(pid: number): number {
  return readMiB(`/proc/${pid}/status`, "VmRSS");
}

/** Each page counts as its share among those that map it. */
export function proportionalMiB(pid: number): number {
  return readMiB(`/proc/${pid}/smaps_rollup`, "Pss");
}

/** The most that the process holds while `work` runs. */
export async function peakResidentMiB(pid: number, work: () => Promise<void>): Promise<number> {
  let peakMiB = residentMiB(pid);
  const timer = setInterval(() => {
    try {
      peakMiB = Math.max(peakMiB, residentMiB(pid));
    } catch {
      // The process has gone, which `work` reports.
    }
  }, SAMPLE_INTERVAL_MS);
  await work().finally(() => clearInterval(timer));
  return peakMiB;
}
