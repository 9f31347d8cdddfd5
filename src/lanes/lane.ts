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
  /** `memory` includes processes and files. */
  pauseKeeps: "memory";
  /** A fork keeps the same. */
  snapshotKeeps: "files" | "memory";
  gpu: "none";
  limits: LaneLimits;
};

/** What a bucket volume's socket calls its one bucket. Any keys will do there. */
export const MOUNTED_BUCKET = "volume";

/** A volume, as one sandbox sees it. */
export interface Mount {
  /** Absolute and normal. */
  path: string;
  isReadOnly: boolean;
  /** An ext4 image whose folder `data` is the volume, or a socket, alone in its folder, that speaks S3 for it. */
  source: { kind: "disk"; image: string } | { kind: "bucket"; socket: string };
}

export interface Blueprint {
  image: Image;
  resources: Resources;
  mounts?: Mount[] | undefined;
  /** Whether its files must outlive a crash of the host while it runs. */
  isDurable?: boolean | undefined;
}

export interface LayerSize {
  bytes: number;
  entries: number;
}

export interface Capture {
  /** Names this capture, for a later one to start from. */
  id: string;
  /** An earlier capture of the same disk. Absent means that everything which the sandbox wrote is copied. */
  since?: string | undefined;
  /** Where the layer is made. */
  folder: string;
  /** What must stay free on that disk. */
  reserveBytes: number;
}

export interface FileChange {
  change: "added" | "modified" | "deleted";
  type: "file" | "directory" | "symlink";
  path: string;
}

export interface Lane {
  readonly descriptor: LaneDescriptor;
  /** Resolves once the agent can be dialled. Leaves nothing behind if it fails. */
  boot(id: string, blueprint: Blueprint): Promise<Machine>;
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
  /** Whether the agent is there, frozen or not. */
  isAlive(): Promise<boolean>;
  /** Resolves once nothing in it can run. */
  freeze(): Promise<void>;
  thaw(): Promise<void>;
  /** Puts all that it has written, to its disk and to these volumes, beyond the reach of a power cut. */
  flush(mounts: Mount[]): Promise<void>;
  /** Ends its processes and frees their memory. The disk stays. */
  stop(): Promise<void>;
  /** Boots a stopped machine from its disk or, given a number that it has not had, from an empty one. */
  restart(blueprint: Blueprint, newDisk?: number): Promise<void>;
  /** A machine's first disk is number 0. Removes all but this one, and resolves to whether it is there. */
  keepDisk(disk: number): Promise<boolean>;
  /**
   * Copies its changes into a new layer, which is not synced. Resolves to nothing if `since` is no longer known.
   * For this and for `compare`, the machine must be frozen or stopped.
   */
  capture(capture: Capture): Promise<LayerSize | undefined>;
  /** How its files, on the layers `own`, differ from the layers `other`. Both are lowest first. */
  compare(own: string[], other: string[], maxChanges: number): Promise<FileChange[]>;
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
