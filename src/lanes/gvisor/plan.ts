/** Everything that booting or restoring a sandbox in gVisor takes, as data. */
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { NETWORK_NAMESPACE, ROOT, STAGE, USER_NAMESPACE } from "../container/stage.ts";
import type { Blueprint, LaneLimits, Mount } from "../lane.ts";
import { LINE } from "../line.ts";
import { bundleSteps, HARDENED, mount } from "../oci/bundle.ts";
import { type Site, siteSteps } from "../oci/plan.ts";
import { RESOURCE_LIMITS } from "../settings.ts";
import type { Step } from "../steps.ts";
import { CONTAINER_NAME, FLAGS, stateFolderOf, stateSteps } from "./runsc.ts";

/** In a machine's folder, and in a folder of its memory, which maps this very file. */
export const AGENT_FILE = "agent";
export const PID_FILE = "pid";

/** For gVisor's kernel and its gofer. */
const OVERHEAD_MIB = 64;
const OVERHEAD_THREADS = 512;

const STAGED_RUNSC = join(STAGE, "runsc");
const STAGED_MEMORY = join(STAGE, "memory");
const BOOT_ID = join(STAGE, "boot-id");
const LOG_FD = 3;

/** `lastSteps` come when all else is ready, and before any process can run. */
export function planGvisor(
  site: Site,
  { memory, mounts = [] }: Blueprint,
  runsc: string,
  limits: LaneLimits,
  lastSteps: Step[],
): Step[] {
  const { folder, group } = site;
  const { cores, memoryMiB, processes } = site.limits;
  return [
    ...group.creationSteps({
      ...site.limits,
      memoryMiB: memoryMiB + OVERHEAD_MIB,
      // On the host each process has a thread for gVisor's use and one for each core, and may hold one of the kernel's.
      processes: processes * (cores.length + 3) + OVERHEAD_THREADS,
    }),
    ...siteSteps(site),
    // The gofer makes mount points where the sandbox's disk would keep them.
    ...["proc", "dev"].map((name): Step => ["mount-tmpfs", join(ROOT, name), "size=4k"]),
    ["create", BOOT_ID, `${randomUUID()}\n`],
    ...bundleSteps({
      agentProgram: join(folder, AGENT_FILE),
      agentArguments: ["gvisor", processes],
      extraCapabilities: ["CAP_SYS_ADMIN", "CAP_NET_ADMIN", "CAP_NET_RAW"],
      sharedMemoryMiB: limits.sharedMemoryMiB,
      mounts: [
        // gVisor's own would be the same in every copy of its memory.
        mount("/proc/sys/kernel/random/boot_id", "bind", ["bind", "ro", ...HARDENED], BOOT_ID),
        // runsc skips a type that it does not know. Without an entry, it would put an empty /tmp in memory.
        mount("/tmp", "leave-on-disk", []),
        ...mounts.map(volumeMount),
      ],
      linux: { namespaces: [{ type: "network", path: NETWORK_NAMESPACE }] },
    }),
    ["bind-file", runsc, STAGED_RUNSC],
    // It runs as the sandbox's root. The folder around this one keeps all others out.
    ["mkdir", stateFolderOf(folder), 0o777],
    ...stateSteps(folder),
    ...(memory ? memorySteps(memory) : []),
    ...hostViewSteps(memoryMiB),
    ...group.joinWorkSteps(),
    ...RESOURCE_LIMITS,
    ["open", "/proc/self/fd/1", "write", LOG_FD],
    ...lineSteps(folder, memory !== undefined),
    ...lastSteps,
    ["enter-for-gvisor", USER_NAMESPACE, NETWORK_NAMESPACE],
    [
      "exec",
      STAGED_RUNSC,
      ...FLAGS,
      `--log=/proc/self/fd/${LOG_FD}`,
      ...(memory ? ["restore", `--image-path=${STAGED_MEMORY}`] : ["run"]),
      "--detach",
      `--bundle=${STAGE}`,
      `--pid-file=${join(STAGE, "state", PID_FILE)}`,
      CONTAINER_NAME,
    ],
  ];
}

/** The host has mounted it there already. As a mount of its own it is not cached, so others' writes show at once. */
function volumeMount({ path, isReadOnly }: Mount): object {
  return mount(path, "bind", ["rbind", isReadOnly ? "ro" : "rw", "dcache=0"], join(ROOT, path));
}

function memorySteps(memory: string): Step[] {
  return [
    ["mkdir", STAGED_MEMORY, 0o755],
    ["bind-folder", memory, STAGED_MEMORY, "read-only"],
  ];
}

/** Changes what runsc reads of the host. */
function hostViewSteps(memoryMiB: number): Step[] {
  const [wholeProc, memoryInfo] = [join(STAGE, "proc"), join(STAGE, "meminfo")];
  return [
    // It may mount a new /proc only while one has nothing covered.
    ["mkdir", wholeProc, 0o755],
    ["bind-folder", "/proc", wholeProc],
    // The sandbox is told that it has this much.
    ["create", memoryInfo, `MemTotal: ${memoryMiB * 1024} kB\n`],
    ["cover", memoryInfo, "/proc/meminfo"],
    // It tells the host's own network by a file here, which newer kernels show in every namespace.
    ["mount-tmpfs", "/proc/sys/net", "size=4k"],
  ];
}

/** A restore takes no descriptors but these three. From here on, only runsc's log reaches the server. */
function lineSteps(folder: string, isRestore: boolean): Step[] {
  const pipes = [LINE.input, LINE.output, LINE.bell].map((name) => join(folder, name));
  return [
    ...pipes.map((path): Step => ["make-pipe", path, 0]),
    ...pipes.map((path, fd): Step => ["open", path, "both", fd]),
    // The agent then wakes with everything else, and does not wait for the server to dial.
    ...(isRestore ? [["write", join(folder, LINE.bell), "0".repeat(16)] satisfies Step] : []),
  ];
}
