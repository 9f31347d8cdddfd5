import type { LaneKind } from "../ground.ts";
import { MissingRequirement } from "../lane.ts";

export const GVISOR: LaneKind = {
  traits: {
    name: "gvisor",
    boundary: "user-space-kernel",
    pauseKeeps: "memory",
    pausedMemory: "disk",
    snapshotKeeps: "memory",
    hasIncrementalSnapshots: true,
    canResize: false,
    outOfMemoryKills: "sandbox",
    rootOwnsKernel: false,
    gpu: "none",
  },
  open: () => Promise.reject(new MissingRequirement("It has not been set up.", 'Run "glovebox setup".')),
};
