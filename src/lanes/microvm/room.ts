import { messageOf } from "../../errors.ts";
import { MIB } from "../lane.ts";
import { checkRoom, DANGER_FREE_MIB, diskFull } from "../room.ts";
import type { Step } from "../steps.ts";

/** What a start leaves free. */
export const START_RESERVE_BYTES = DANGER_FREE_MIB * MIB;

export function diskCopyStep(source: string, copy: string, reserveBytes: number): Step {
  return ["copy-sparse", source, copy, 0o600, reserveBytes];
}

/** Does work that writes about this much under `folder`. Fails with `disk_full` if that does not fit, or did not. */
export async function withinRoom<T>(
  folder: string,
  bytes: number,
  reserveBytes: number,
  work: () => Promise<T>,
): Promise<T> {
  await checkRoom(folder, bytes, reserveBytes);
  return work().catch((error: unknown) => {
    throw messageOf(error).includes("No space left on device") ? diskFull(reserveBytes) : error;
  });
}
