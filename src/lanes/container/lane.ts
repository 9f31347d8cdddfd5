/** The container lane: namespaces, seccomp and cgroups on the host's own kernel, set up by crun or runc. */
import { mkdirSync, realpathSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import { GloveboxError, messageOf } from "../../errors.ts";
import { openCgroupTree } from "../cgroups/tree.ts";
import { Cores } from "../cores.ts";
import { IdRanges } from "../id-ranges.ts";
import { type Lane, type LaneLimits, MissingRequirement } from "../lane.ts";
import { Spawner } from "../spawner.ts";
import { openDisks } from "./disk.ts";
import { ContainerMachine, type Shared } from "./machine.ts";
import { findRuntime } from "./runtime.ts";
import { STAGE } from "./stage.ts";

export interface ContainerLaneOptions {
  /** The lane keeps its files in `container` and `container-state` under this. */
  lanesFolder: string;
  /** Holds the built C programs. */
  programsFolder: string;
  /** What all sandboxes together may really use. */
  memoryMiB: number;
  runtime?: string | undefined;
}

const TRAITS = {
  name: "container",
  boundary: "shared-kernel",
  pauseKeeps: "memory",
  snapshotKeeps: "files",
  gpu: "none",
} as const;
const DEFAULT_DISK_MIB = 10_240;

function limitsFor(coreCount: number, memoryMiB: number): LaneLimits {
  return {
    default: {
      cpuCount: Math.min(2, coreCount),
      memoryMiB: Math.min(512, memoryMiB),
      diskMiB: DEFAULT_DISK_MIB,
    },
    min: { cpuCount: 1, memoryMiB: 128, diskMiB: 64 },
    max: { cpuCount: coreCount, memoryMiB, diskMiB: 1024 * 1024 },
    processes: 1024,
    sharedMemoryMiB: 64,
  };
}

/** On a host that lacks something, this gives a lane whose descriptor says what. */
export async function openContainerLane(options: ContainerLaneOptions): Promise<Lane> {
  const spawner = new Spawner(join(options.programsFolder, "spawner"));
  try {
    return await openLane(spawner, options);
  } catch (error) {
    await spawner.close();
    if (!(error instanceof MissingRequirement)) throw error;
    const { message: reason, fix } = error;
    const limits = limitsFor(availableParallelism(), options.memoryMiB);
    return {
      descriptor: { ...TRAITS, limits, available: false, reason, fix },
      boot: () => Promise.reject(new GloveboxError("lane_unavailable", `${reason} ${fix}`)),
      recover: () => Promise.resolve([]),
      close: () => Promise.resolve(),
    };
  }
}

async function openLane(spawner: Spawner, options: ContainerLaneOptions): Promise<Lane> {
  const runtime = await findRuntime(options.runtime);
  const lanesFolder = realpathSync(options.lanesFolder);
  const sandboxesFolder = join(lanesFolder, "container");
  const stateFolder = join(lanesFolder, "container-state");
  const runtimeStateFolder = join(stateFolder, "runtime");
  for (const folder of [sandboxesFolder, runtimeStateFolder])
    mkdirSync(folder, { recursive: true, mode: 0o700 });
  mkdirSync(STAGE, { recursive: true, mode: 0o755 });

  await spawner.run([["private-mounts"], ["mount-tmpfs", STAGE, "size=4k"]]).catch((cause: unknown) => {
    throw new MissingRequirement(
      `This process may not make mounts (${messageOf(cause)}).`,
      "Run as root on the host, or start the container with --privileged.",
    );
  });
  const disks = await openDisks(spawner, stateFolder, DEFAULT_DISK_MIB);
  const idRanges = new IdRanges(join(dirname(STAGE), "ids"));
  const cgroups = await openCgroupTree(stateFolder, options.memoryMiB);
  const cores = new Cores(cgroups.cores);
  const limits = limitsFor(cgroups.cores.length, options.memoryMiB);
  const { programsFolder } = options;
  const folders = { sandboxesFolder, runtimeStateFolder, programsFolder };
  const shared: Shared = { ...folders, spawner, cgroups, cores, idRanges, disks, limits, runtime };

  return {
    descriptor: { ...TRAITS, limits, runtime: runtime.version, available: true },

    async boot(id, blueprint) {
      const machine = new ContainerMachine(id, shared);
      try {
        await machine.create(blueprint);
        return machine;
      } catch (error) {
        await machine.destroy();
        throw error;
      }
    },

    async recover() {
      const ids = new Set([...(await readdir(sandboxesFolder)), ...cgroups.list()]);
      const machines = Array.from(ids, (id) => new ContainerMachine(id, shared));
      for (const machine of machines) cores.assign(machine.id, await machine.group.cores());
      return machines;
    },

    async close() {
      await spawner.close();
      cgroups.close();
    },
  };
}
