/** The seam between the sandboxes' records and the machine that runs them. Sandboxes are named by id only. */
import type { Account, Charter } from "../gate/charter.ts";
import type { Guest } from "../guest/guest.ts";
import type { Image } from "../images/image.ts";
import type {
  Blueprint,
  Compute,
  FileChange,
  LaneDescriptor,
  LayerSize,
  MemoryUse,
  Mount,
  Resources,
} from "../lanes/lane.ts";
import type { Pools } from "./pools.ts";
import type { WorkingCopies } from "./working-copies.ts";

export interface Placement extends Blueprint {
  lane: string;
}

/** A frozen sandbox holds its processes and memory. A stored one holds only its disk. */
export type Condition = "running" | "frozen" | "stored";

/** Two counters that only work moves. */
export interface Activity {
  cpuMs: number;
  traffic: number;
}

export interface Resident {
  id: string;
  resources: Resources;
  condition: Condition;
  /** The number of its disk. */
  disk: number;
  mounts: Mount[];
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

/** Apart from `destroy`, calls that change one sandbox must not overlap. */
export interface Host {
  readonly layers: WorkingCopies;
  readonly pools: Pools;
  /** The default lane comes first. */
  lanes(): LaneDescriptor[];
  capacity(): CapacityReport;
  /** The variables that make programs trust the gate and use the mirrors. */
  environment(): Record<string, string>;

  /**
   * Call once, first. Puts these sandboxes in their conditions, and resolves to the conditions that they have:
   * one whose processes are gone is stored, and one whose disk is gone too is left out.
   * Whatever else an earlier server left is removed in the background.
   * `keepsDisk` says whether a sandbox's disk would stay after its loss.
   */
  adopt(
    residents: Resident[],
    onLost: (id: string, loss: Loss) => void,
    keepsDisk: (id: string) => boolean,
  ): Promise<Map<string, Condition>>;
  /**
   * Resolves to the new sandbox's id, once its image's start command is ready.
   * Fails with `sandbox_capacity_unavailable` or `lane_unavailable`.
   */
  start(placement: Placement, signal?: AbortSignal): Promise<string>;
  guest(id: string): Guest;
  /** Whether it runs, and its agent is connected. */
  isReachable(id: string): boolean;
  /** Fails if the charter's proxy or DNS servers cannot be used from this host. */
  checkCharter(charter: Charter): Promise<void>;
  /** Until this is called, once after each start and resume, the sandbox has no network. */
  openGate(id: string, charter: Charter, account: Account): void;
  /** Refuses its connections at once, where otherwise they would wait for the gate to open. */
  closeGate(id: string): void;
  /** Cuts the connections that are no longer allowed. */
  setCharter(id: string, charter: Charter): void;
  resize(id: string, compute: Compute): Promise<void>;
  /** The last hour, oldest first, ending with a sample that is taken now. */
  samples(id: string): Promise<Sample[]>;
  activity(id: string): Activity;

  /**
   * Cuts its connections, and makes its files and volumes safe from a power cut. If that cannot be done it runs
   * on, with its clocks stopped until the next lifetime, unless the caller insists.
   */
  freeze(id: string, options: { insists: boolean }): Promise<void>;
  /** Resolves to false, and leaves it stored, if its processes have died meanwhile. */
  thaw(id: string): Promise<boolean>;
  /** Kills its processes, which is then reported as a loss. This call too may overlap others. */
  kill(id: string): Promise<void>;
  /** Leaves it stored, whatever it was. */
  stop(id: string): Promise<void>;
  /** Fails as `restart` would for want of room, so that nothing is stopped in vain. */
  checkRoomToRestart(id: string): void;
  /** Boots a stored sandbox. Its old disk stays the one in use until `keepDisk` names a new one. */
  restart(id: string, placement: Placement, newDisk?: number): Promise<void>;
  keepDisk(id: string, disk: number): Promise<void>;
  /**
   * Copies what it has written since an earlier capture, or else ever, into a new layer, whose id also names this
   * capture. Resolves to nothing if the earlier one is no longer known.
   */
  capture(id: string, layerId: string, since: string | undefined): Promise<LayerSize | undefined>;
  /** How its files, which rest on the image `own`, differ from `other`. */
  compare(id: string, own: Image, other: Image, maxChanges: number): Promise<FileChange[]>;

  /** Resolves once its processes have been killed. Its files go in the background. */
  destroy(id: string): Promise<void>;
  /** Fails the starts that wait for a ready check. */
  stopWaiting(): void;
  /** Empties the pools and finishes all clean-up. Sandboxes keep running. */
  close(): Promise<void>;
}
