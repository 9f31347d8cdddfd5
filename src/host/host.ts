/** The seam between the sandboxes' records and the machine that runs them. Sandboxes are named by id only. */
import type { Account, Charter } from "../gate/charter.ts";
import type { Guest } from "../guest/guest.ts";
import type { Image } from "../images/image.ts";
import type { Compute, LaneDescriptor, MemoryUse, Resources } from "../lanes/lane.ts";

export interface Placement {
  lane: string;
  image: Image;
  resources: Resources;
}

export interface Resident {
  id: string;
  resources: Resources;
}

/** Why a sandbox ended without being asked to. */
export type Loss = "crashed" | "protocol_error" | "host_disk_full";

export interface Sample extends MemoryUse {
  at: number;
  resources: Resources;
  /** Of all the sandbox's cores together, since the sample before. */
  cpuPercent: number;
  diskUsedBytes: number;
}

export interface CapacityReport {
  /** What the sandboxes together may really use. */
  memoryMiB: number;
  overcommit: number;
  /** The sum of the sandboxes' memory limits. It may reach `memoryMiB` times `overcommit`. */
  committedMemoryMiB: number;
  maxSandboxes: number;
}

export interface PoolReport {
  size: number;
  ready: number;
  hits: number;
  misses: number;
}

export interface Host {
  /** The default lane comes first. */
  lanes(): LaneDescriptor[];
  capacity(): CapacityReport;
  pool(): PoolReport;
  /** The variables that make programs trust the gate and use the mirrors. */
  environment(): Record<string, string>;

  /**
   * Call once, first. Reconnects to these sandboxes and resolves to the ids of those that still run.
   * Whatever else an earlier server left is removed in the background.
   */
  adopt(residents: Resident[], onLost: (id: string, loss: Loss) => void): Promise<Set<string>>;
  /** Resolves to the new sandbox's id. Fails with `sandbox_capacity_unavailable` or `lane_unavailable`. */
  start(placement: Placement, signal?: AbortSignal): Promise<string>;
  guest(id: string): Guest;
  /** Fails if the charter's proxy or DNS servers cannot be used from this host. */
  checkCharter(charter: Charter): Promise<void>;
  /** Until this is called, once, the sandbox has no network. */
  openGate(id: string, charter: Charter, account: Account): void;
  /** Cuts the connections that are no longer allowed. */
  setCharter(id: string, charter: Charter): void;
  resize(id: string, compute: Compute): Promise<void>;
  /** The last hour, oldest first, ending with a sample that is taken now. */
  samples(id: string): Promise<Sample[]>;
  /** Resolves once its processes have been killed. Its files go in the background. */
  destroy(id: string): Promise<void>;
  /** Empties the pool and finishes all clean-up. Sandboxes keep running. */
  close(): Promise<void>;
}
