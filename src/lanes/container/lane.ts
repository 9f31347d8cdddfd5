/** The container lane: namespaces, seccomp and cgroups on the host's own kernel, set up by crun or runc. */
import { readdir } from "node:fs/promises";
import { type LaneKind, sandboxesFolderOf, strayIds, usualLimits } from "../ground.ts";
import type { LaneTraits } from "../lane.ts";
import type { Shared } from "../oci/machine.ts";
import { ContainerMachine } from "./machine.ts";

const traits: LaneTraits = {
  name: "container",
  boundary: "shared-kernel",
  pauseKeeps: "memory",
  pausedMemory: "host-memory",
  snapshotKeeps: "files",
  hasIncrementalSnapshots: true,
  canResize: true,
  outOfMemoryKills: "command",
  rootOwnsKernel: false,
  lacks: [],
  gpu: "none",
};

export const CONTAINER: LaneKind = {
  traits,
  async open(ground) {
    const sandboxesFolder = sandboxesFolderOf(ground, traits.name);
    const limits = usualLimits(ground.cgroups.cores.length, ground.memoryMiB);
    const shared: Shared = { ...ground, sandboxesFolder, limits };
    return {
      descriptor: { ...traits, limits, runtime: ground.runtime.version, available: true },

      boot: (id, blueprint) => new ContainerMachine(id, shared).create(blueprint),

      async recover() {
        const ids = [...(await readdir(sandboxesFolder)), ...(await strayIds(ground))];
        return ids.map((id) => new ContainerMachine(id, shared));
      },
    };
  },
};
