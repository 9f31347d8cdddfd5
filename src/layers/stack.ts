/** What a sandbox's or a snapshot's files rest on. Lists of layers are lowest first. */
import type { Image } from "../images/image.ts";
import type { LayerSize } from "../lanes/lane.ts";

/** Each layer costs every start a mount, and every lookup a miss. */
const MAX_CHANGES = 6;
const ENTRY_BYTES = 4096;

export interface Stack {
  /** The template's image. */
  imageId: string;
  /** The template itself, if it came in an imported file and this installation does not have it. */
  imported?: (Pick<Image, "user" | "workdir" | "env"> & { layers: string[] }) | undefined;
  /** What sandboxes wrote. */
  changes: string[];
}

export function layersOf({ imported, changes }: Stack): string[] {
  return [...(imported?.layers ?? []), ...changes];
}

/**
 * How many of the top layers to merge, or 0. A layer joins only if it is not much larger than those above it
 * together, so a large one is seldom copied again.
 */
export function countToMerge(sizes: LayerSize[]): number {
  if (sizes.length <= MAX_CHANGES) return 0;
  let [count, total] = [0, 0];
  for (const { bytes, entries } of sizes.toReversed()) {
    const weight = bytes + entries * ENTRY_BYTES;
    if (sizes.length - count < MAX_CHANGES && weight > 2 * total) break;
    count++;
    total += weight;
  }
  return count;
}
