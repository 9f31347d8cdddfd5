import { statfs } from "node:fs/promises";
import { messageOf } from "../../errors.ts";
import { noRoom } from "../layer-tool.ts";

/** Does work that writes about this much under `folder`. Fails with `disk_full` if that does not fit, or did not. */
export async function withinRoom<T>(
  folder: string,
  bytes: number,
  reserveBytes: number,
  work: () => Promise<T>,
): Promise<T> {
  const { bavail, bsize } = await statfs(folder);
  if (bavail * bsize < bytes + reserveBytes) throw noRoom(reserveBytes);
  return work().catch((error: unknown) => {
    throw messageOf(error).includes("No space left on device") ? noRoom(reserveBytes) : error;
  });
}
