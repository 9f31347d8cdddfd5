/** A lane is one way to isolate a sandbox. Code outside `lanes/` asks the descriptor, never the name. */
import type { Duplex } from "node:stream";
import type { Image } from "../images/image.ts";

export const MIB = 1024 * 1024;

/** The limits that can change while a sandbox runs. */
export interface Compute {
  cpuCount: number;
  memoryMiB: number;
}

export interface Resources extends Compute {
  diskMiB: number;
}

export interface LaneLimits {
  default: Resources;
  min: Resources;
  max: Resources;
  /** Processes and threads together. */
  processes: number;
  sharedMemoryMiB: number;
}

export type Availability = { available: true } | { available: false; reason: string; fix: string };

export type LaneDescriptor = Availability & {
  name: string;
  /** What stands between a sandbox and the host's kernel. */
  boundary: "shared-kernel";
  /** The program that does the isolating, and its version. */
  runtime?: string | undefined;
  /** `nothing` means that the lane takes no snapshots. */
  snapshotKeeps: "nothing";
  gpu: "none";
  limits: LaneLimits;
};

export interface Lane {
  readonly descriptor: LaneDescriptor;
  /** Resolves once the agent can be dialled. Leaves nothing behind if it fails. */
  boot(id: string, image: Image, resources: Resources): Promise<Machine>;
  /** All that earlier servers left: sandboxes that run, that have died, and that were half made. */
  recover(): Promise<Machine[]>;
  /** Releases what the lane itself holds. Sandboxes keep running. */
  close(): Promise<void>;
}

export interface MemoryUse {
  usedBytes: number;
  /** The page cache, which the kernel gives back when it must. Not part of `usedBytes`. */
  cacheBytes: number;
}

/** One sandbox, as its lane sees it from outside. */
export interface Machine {
  readonly id: string;
  /**
   * Connects to the agent, replacing any earlier connection. Resolves to nothing if the agent is gone.
   * The bytes of a `data` event are valid only during that event.
   */
  dial(): Promise<Duplex | undefined>;
  /** Fails with `invalid_argument`, and changes nothing, if more memory is in use than would be left. */
  resize(compute: Compute): Promise<void>;
  /** Cheap enough to ask of every sandbox, often. */
  cpuTimeMs(): number;
  memoryUse(): Promise<MemoryUse>;
  /** What the sandbox takes of the host's disk. */
  hostDiskBytes(): Promise<number>;
  /** Sends every process its death, without waiting for it. */
  kill(): Promise<void>;
  /** Kills the sandbox and removes every trace of it. Safe to repeat. */
  destroy(): Promise<void>;
}

/** Something that the host lacks, and how the operator gets it. */
export class MissingRequirement extends Error {
  override readonly name = "MissingRequirement";
  readonly fix: string;

  constructor(reason: string, fix: string, options?: ErrorOptions) {
    super(reason, options);
    this.fix = fix;
  }
}
