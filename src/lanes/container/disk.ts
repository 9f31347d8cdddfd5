/** A sandbox's writable layer: a sparse ext4 image, whose size is the disk limit. */
import { existsSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { findExt4Program, formatSteps, MOUNT_OPTIONS } from "../ext4.ts";
import { MissingRequirement } from "../lane.ts";
import type { Spawner } from "../spawner.ts";
import type { Step } from "../steps.ts";
import { DISK, UPPER } from "./stage.ts";

/** Real folders in the top layer hide an image's links at the places where the runtime mounts. */
const FOLDER_STEPS = [
  join(DISK, "work"),
  UPPER,
  ...["dev", "proc", "sys"].map((name) => join(UPPER, name)),
].map((path): Step => ["ensure-folder", path, 0o755]);

/** Both kinds of steps leave the disk mounted at `DISK`. */
export interface Disks {
  /** Only a durable disk pays for a journal and for flushes. Any other is safe from a power cut just while it is paused. */
  creationSteps(path: string, sizeMiB: number, isDurable: boolean): Step[];
  reopeningSteps(path: string): Step[];
}

export function diskName(disk: number): string {
  return disk === 0 ? "disk.ext4" : `disk-${disk}.ext4`;
}

export function isDiskName(name: string): boolean {
  return name.endsWith(".ext4");
}

/** Disks of the usual size are copies of one blank image, kept in `folder`. */
export async function openDisks(spawner: Spawner, folder: string, usualMiB: number): Promise<Disks> {
  const e2fsck = findExt4Program("e2fsck");
  if (!existsSync("/dev/loop-control")) {
    throw new MissingRequirement(
      "There are no loop devices, so disk limits cannot be enforced.",
      'Run "modprobe loop", or start the container with --privileged.',
    );
  }
  const blank = join(folder, "blank.ext4");
  await rm(`${blank}.new`, { force: true });
  await spawner.run(formatSteps(`${blank}.new`, usualMiB, { hasJournal: false }));
  await rename(`${blank}.new`, blank);
  return {
    creationSteps: (path, sizeMiB, isDurable) => [
      ...(sizeMiB === usualMiB && !isDurable
        ? [["copy-sparse", blank, path] satisfies Step]
        : formatSteps(path, sizeMiB, { hasJournal: isDurable })),
      ["mount-image", path, DISK, isDurable ? MOUNT_OPTIONS : `${MOUNT_OPTIONS},nobarrier`],
      ...FOLDER_STEPS,
    ],
    reopeningSteps: (path) => [["mount-used-image", path, DISK, MOUNT_OPTIONS, e2fsck], ...FOLDER_STEPS],
  };
}
