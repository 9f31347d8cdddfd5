/** The gvisor lane: a kernel in user space for each sandbox, on the container lane's root, disk and volumes. */
import { readdir } from "node:fs/promises";
import { type LaneKind, sandboxesFolderOf, usualLimits } from "../ground.ts";
import { FEATURES, type LaneTraits } from "../lane.ts";
import type { Shared } from "../oci/machine.ts";
import { GvisorMachine } from "./machine.ts";
import { findRunsc } from "./runsc.ts";
import { makeSudoLayer } from "./sudo.ts";

const traits: LaneTraits = {
  name: "gvisor",
  boundary: "user-space-kernel",
  pauseKeeps: "memory",
  pausedMemory: "disk",
  snapshotKeeps: "memory",
  hasIncrementalSnapshots: true,
  canResize: false,
  outOfMemoryKills: "sandbox",
  rootOwnsKernel: false,
  lacks: [...FEATURES],
  gpu: "none",
};

export const GVISOR: LaneKind = {
  traits,
  async open(ground) {
    const runsc = await findRunsc(ground.imagesFolder);
    const sandboxesFolder = sandboxesFolderOf(ground, traits.name);
    const limits = usualLimits(ground.cgroups.cores.length, ground.memoryMiB);
    const shared: Shared = { ...ground, sandboxesFolder, limits };
    const equipment = { runsc, sudoLayer: makeSudoLayer(ground.lanesFolder) };
    return {
      descriptor: { ...traits, limits, runtime: `runsc ${runsc.version}`, available: true },
      // systrap polls, whatever the sandbox does.
      restingCpuShare: 0.05,
      boot: (id, blueprint) => new GvisorMachine(id, shared, equipment).create(blueprint),
      recover: async () =>
        (await readdir(sandboxesFolder)).map((id) => new GvisorMachine(id, shared, equipment)),
    };
  },
};
