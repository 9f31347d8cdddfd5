/** Sparse ext4 images, whose size is a limit: sandboxes' disks, and volumes. */
import { MissingRequirement } from "./lane.ts";
import { findProgram } from "./programs.ts";
import type { Step } from "./steps.ts";

export const MOUNT_OPTIONS = "discard,noinit_itable,errors=remount-ro";

/** With no spare superblocks a blank image holds little data, and is quick to make and to copy. */
const FORMAT_OPTIONS = [
  "-q -F -t ext4 -T default -b 4096 -I 256 -m 0 -G 4096",
  "-E lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1",
].flatMap((line) => line.split(" "));
const FEATURES = "^resize_inode,sparse_super2,flex_bg,metadata_csum";

/** One for each 16 KiB, as is usual. Small disks get up to one for each block, or `node_modules` would not fit. */
function maxFiles(sizeMiB: number): number {
  return Math.max(64 * sizeMiB, Math.min(256 * sizeMiB, 655_360));
}

export function findExt4Program(name: "mke2fs" | "e2fsck"): string {
  const program = findProgram(name);
  if (!program) throw new MissingRequirement(`${name} is not installed.`, 'Run "apt-get install e2fsprogs".');
  return program;
}

export function formatSteps(path: string, sizeMiB: number, { hasJournal }: { hasJournal: boolean }): Step[] {
  const features = `${hasJournal ? "" : "^"}has_journal,${FEATURES}`;
  const size = ["-N", String(maxFiles(sizeMiB)), path, `${sizeMiB}m`];
  return [
    ["create", path, ""],
    ["run", findExt4Program("mke2fs"), ...FORMAT_OPTIONS, "-O", features, ...size],
  ];
}
