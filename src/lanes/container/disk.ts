/** A sandbox's writable layer: a sparse ext4 image, whose size is the disk limit. */
import { existsSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { MissingRequirement } from "../lane.ts";
import { findProgram } from "../programs.ts";
import type { Spawner } from "../spawner.ts";
import type { Step } from "../steps.ts";

/** The disk dies with its sandbox, so nothing in it need survive a crash of the host. */
export const MOUNT_OPTIONS = "discard,nobarrier,noinit_itable,errors=remount-ro";

/** No journal and no spare superblocks: a blank image then holds little data, and is quick to copy. */
const FORMAT_OPTIONS = [
  "-q -F -t ext4 -T default -b 4096 -I 256 -m 0 -G 4096",
  "-O ^has_journal,^resize_inode,sparse_super2,flex_bg,metadata_csum",
  "-E lazy_itable_init=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1",
].flatMap((line) => line.split(" "));

/** One for each 16 KiB, as is usual. Small disks get up to one for each block, or `node_modules` would not fit. */
function maxFiles(sizeMiB: number): number {
  return Math.max(64 * sizeMiB, Math.min(256 * sizeMiB, 655_360));
}

export interface Disks {
  /** The steps that make an empty disk at `path`. */
  creationSteps(path: string, sizeMiB: number): Step[];
}

/** Disks of the usual size are copies of one blank image, kept in `folder`. */
export async function openDisks(spawner: Spawner, folder: string, usualMiB: number): Promise<Disks> {
  const mkfs = findProgram("mke2fs");
  if (!mkfs) throw new MissingRequirement("mke2fs is not installed.", 'Run "apt-get install e2fsprogs".');
  if (!existsSync("/dev/loop-control")) {
    throw new MissingRequirement(
      "There are no loop devices, so disk limits cannot be enforced.",
      'Run "modprobe loop", or start the container with --privileged.',
    );
  }
  const format = (path: string, sizeMiB: number): Step[] => [
    ["create", path, ""],
    ["run", mkfs, ...FORMAT_OPTIONS, "-N", String(maxFiles(sizeMiB)), path, `${sizeMiB}m`],
  ];

  const blank = join(folder, "blank.ext4");
  await rm(`${blank}.new`, { force: true });
  await spawner.run(format(`${blank}.new`, usualMiB));
  await rename(`${blank}.new`, blank);
  return {
    creationSteps: (path, sizeMiB) =>
      sizeMiB === usualMiB ? [["copy-sparse", blank, path]] : format(path, sizeMiB),
  };
}
