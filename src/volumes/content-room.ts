/** Volumes are sparse, so an upload that fits its volume can still fill the host's disk. */
import { GloveboxError } from "../errors.ts";
import { freeDiskMiB, MIN_FREE_DISK_MIB } from "../host/capacity.ts";
import { MIB, type Mount } from "../lanes/lane.ts";

const CHECK_EVERY_BYTES = 4 * MIB;

/** Passes `data` on for as long as the host has room. It stops well before the host would end a sandbox. */
export async function* whileHostHasRoom(
  { source }: Mount,
  data: AsyncIterable<Buffer>,
): AsyncGenerator<Buffer> {
  let uncheckedBytes = CHECK_EVERY_BYTES;
  for await (const chunk of data) {
    if (source.kind === "disk" && uncheckedBytes >= CHECK_EVERY_BYTES) {
      checkRoom(source.image);
      uncheckedBytes = 0;
    }
    uncheckedBytes += chunk.length;
    yield chunk;
  }
}

function checkRoom(image: string): void {
  const freeMiB = freeDiskMiB(image);
  if (freeMiB >= MIN_FREE_DISK_MIB) return;
  throw new GloveboxError(
    "disk_full",
    `The host's disk has ${freeMiB} MiB free, and writing to a volume needs ${MIN_FREE_DISK_MIB}. Free some space, or run "glovebox prune" on the host.`,
  );
}
