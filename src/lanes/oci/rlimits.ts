/** A sandbox's resource limits, which would otherwise be whatever the server was started with. */
import { readFileSync } from "node:fs";

export type Rlimits = Record<`RLIMIT_${string}`, number>;

const MAX_OPEN_FILES = 65_536;

/** None can be above the server's own hard limit. */
export function sandboxRlimits(): Rlimits {
  const own = readFileSync("/proc/self/limits", "utf8");
  const ceiling = (name: string): number =>
    Number(new RegExp(`^Max ${name} +\\S+ +(\\d+)`, "m").exec(own)?.[1] ?? Infinity);
  return {
    RLIMIT_NOFILE: Math.min(MAX_OPEN_FILES, ceiling("open files")),
    // Only 1, and not 0, keeps the kernel from handing each crash to the host's core dump handler.
    RLIMIT_CORE: Math.min(1, ceiling("core file size")),
    RLIMIT_RTPRIO: 0,
    RLIMIT_NICE: 0,
  };
}
