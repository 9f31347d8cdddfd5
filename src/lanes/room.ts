/** Keeps what lanes write from filling the host's disk. */
import { statfs } from "node:fs/promises";
import { GloveboxError } from "../errors.ts";
import { MIB } from "./lane.ts";

/** With less free, the host begins to end sandboxes that write. */
export const DANGER_FREE_MIB = 1536;

/** Fails with `disk_full` unless this much fits under `folder`, beside what must stay free. */
export async function checkRoom(folder: string, bytes: number, reserveBytes: number): Promise<void> {
  const { bavail, bsize } = await statfs(folder);
  if (bavail * bsize < bytes + reserveBytes) throw diskFull(reserveBytes);
}

export function diskFull(reserveBytes: number): GloveboxError {
  return new GloveboxError(
    "disk_full",
    `The host's disk has no room for these files and the ${reserveBytes / MIB} MiB that must stay free. ` +
      'Delete snapshots or volumes, or run "glovebox prune" on the host.',
  );
}
