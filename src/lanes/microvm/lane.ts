import type { LaneKind } from "../ground.ts";
import { MissingRequirement } from "../lane.ts";

export const MICROVM: LaneKind = {
  traits: {
    name: "microvm",
    boundary: "virtual-machine",
    pauseKeeps: "memory",
    pausedMemory: "disk",
    snapshotKeeps: "memory",
    hasIncrementalSnapshots: false,
    canResize: false,
    outOfMemoryKills: "command",
    rootOwnsKernel: true,
    gpu: "none",
  },
  open: () => Promise.reject(new MissingRequirement("It has not been set up.", 'Run "glovebox setup".')),
};
