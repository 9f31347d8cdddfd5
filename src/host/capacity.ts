/** Decides whether the host has room. Limits are overcommitted, so it also watches what is really free. */
import { EventEmitter } from "node:events";
import { statfsSync } from "node:fs";
import { availableParallelism, totalmem } from "node:os";
import { GloveboxError } from "../errors.ts";
import { MIB } from "../lanes/lane.ts";
import { freeMemoryBytes } from "./free-memory.ts";
import type { CapacityReport } from "./host.ts";

const MAX_SANDBOXES = 4096;
const MIN_AVAILABLE_MEMORY_MIB = 128;
/** How long one reading of it is trusted. */
const MEMORY_READING_MS = 500;
export const MIN_FREE_DISK_MIB = 2048;
/** A sandbox that was stored for filling the disk must be able to come back and delete its files. */
const RESTART_DISK_MIB = MIN_FREE_DISK_MIB / 4;
const MIN_FREE_INODES = 200_000;

/** The host's memory, less a share for the server and the system. */
export function memoryForSandboxesMiB(): number {
  const totalMiB = Math.min(totalmem(), process.constrainedMemory() || Infinity) / MIB;
  return Math.floor(totalMiB - Math.min(2048, Math.max(256, totalMiB / 10)));
}

/** How many sandboxes with this memory limit the host admits. */
export function mostSandboxes(memoryMiB: number, overcommit: number): number {
  return Math.min(MAX_SANDBOXES, Math.floor((memoryForSandboxesMiB() * overcommit) / memoryMiB));
}

export function freeDiskMiB(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return Math.floor((bavail * bsize) / MIB);
}

/** For a tree of files, which can run a disk out of inodes too. Some file systems have no count of those. */
export function hasRoom(folder: string): boolean {
  const { bavail, bsize, files, ffree } = statfsSync(folder);
  return bavail * bsize >= MIN_FREE_DISK_MIB * MIB && ffree >= Math.min(MIN_FREE_INODES, files / 10);
}

/** `room` says that some was given back. `short` asks the pools to give way. */
export class Capacity extends EventEmitter<{ room: []; short: [] }> {
  readonly #cpuCount = availableParallelism();
  readonly #disksFolder: string;
  readonly #memoryMiB: number;
  readonly #overcommit: number;
  #committedMiB = 0;
  #count = 0;
  #available = { bytes: 0, at: -Infinity };

  constructor(disksFolder: string, memoryMiB: number, overcommit: number) {
    super();
    this.#disksFolder = disksFolder;
    this.#memoryMiB = memoryMiB;
    this.#overcommit = overcommit;
  }

  report(): CapacityReport {
    return {
      cpuCount: this.#cpuCount,
      memoryMiB: this.#memoryMiB,
      overcommit: this.#overcommit,
      committedMemoryMiB: this.#committedMiB,
      maxSandboxes: MAX_SANDBOXES,
    };
  }

  /** What has been promised to no sandbox, and so may be used by pools. */
  get spareMiB(): number {
    return Math.max(0, this.#budgetMiB - this.#committedMiB);
  }

  /** Throws unless one more sandbox with this memory limit fits. 0 stands for a pool's, to which nothing gives way. */
  checkNew(memoryMiB: number, neededDiskMiB = MIN_FREE_DISK_MIB): void {
    if (this.#count >= MAX_SANDBOXES)
      throw noRoom("sandboxes", `it runs ${MAX_SANDBOXES} sandboxes, which is the most. Kill some`);
    this.checkGrowth(memoryMiB);
    this.#checkFree(neededDiskMiB, { poolsGiveWay: memoryMiB > 0 });
  }

  /** 0 stands for a sandbox that has kept its room. */
  checkRestart(memoryMiB: number): void {
    if (memoryMiB > 0) this.checkNew(memoryMiB, RESTART_DISK_MIB);
    else this.#checkFree(RESTART_DISK_MIB, { poolsGiveWay: true });
  }

  #checkFree(neededDiskMiB: number, { poolsGiveWay }: { poolsGiveWay: boolean }): void {
    const refuse = (what: string, reason: string): never => {
      if (poolsGiveWay) this.emit("short");
      throw noRoom(what, reason);
    };
    if (this.#availableMemoryBytes() < MIN_AVAILABLE_MEMORY_MIB * MIB)
      refuse("freeMemory", "its memory is nearly all in use. Kill some sandboxes");
    const freeMiB = freeDiskMiB(this.#disksFolder);
    if (freeMiB < neededDiskMiB)
      refuse(
        "freeDisk",
        `its disk has ${freeMiB} MiB free, and needs ${neededDiskMiB}. Free some space, or kill some sandboxes: "glovebox df" shows what takes it`,
      );
  }

  checkGrowth(memoryMiB: number): void {
    const budgetMiB = this.#budgetMiB;
    if (memoryMiB <= 0 || this.#committedMiB + memoryMiB <= budgetMiB) return;
    throw noRoom(
      "memoryMB",
      `${this.#committedMiB} of its ${budgetMiB} MiB of memory are promised, and ${memoryMiB} more do not fit. ` +
        "Kill some sandboxes, ask for less memory, or raise --overcommit",
    );
  }

  get #budgetMiB(): number {
    return Math.floor(this.#memoryMiB * this.#overcommit);
  }

  #availableMemoryBytes(): number {
    if (performance.now() - this.#available.at > MEMORY_READING_MS)
      this.#available = { bytes: freeMemoryBytes(), at: performance.now() };
    return this.#available.bytes;
  }

  /** Negative numbers give back. */
  commit(memoryMiB: number, sandboxes: number): void {
    this.#committedMiB += memoryMiB;
    this.#count += sandboxes;
    if (memoryMiB < 0) this.emit("room");
  }
}

/** `what` names the thing that has run out. */
export function noRoom(what: string, reason: string): GloveboxError {
  return new GloveboxError("sandbox_capacity_unavailable", `The host has no room: ${reason}.`, {
    details: { quota: `host.${what}`, retryAfter: 1 },
  });
}
