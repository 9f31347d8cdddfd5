/** What a sandbox's or a snapshot's files rest on. Lists of layers are lowest first. */
import { hash } from "node:crypto";
import type { ImageConfig } from "../images/image.ts";
import type { LayerSize } from "../lanes/lane.ts";

/** Each layer costs every start a mount, and every lookup a miss. */
export const MAX_CHANGES = 6;
export const MAX_IMAGE_LAYERS = 16;
/** Fewer, so that a build does not merge again at its very next step. */
const MERGED_IMAGE_LAYERS = 12;
const ENTRY_BYTES = 4096;

/** An image that was pulled, built or imported. */
export interface CustomImage extends ImageConfig {
  /** The built-in image beneath its layers, if there is one. */
  baseId?: string | undefined;
  layers: string[];
  /** The templates that it was built on, whose policies it keeps. */
  lineage?: string[] | undefined;
}

export interface Stack {
  /** The template's image. */
  imageId: string;
  /** The image itself, unless it is built in. */
  custom?: CustomImage | undefined;
  /** What sandboxes wrote. */
  changes: string[];
}

export function stackOf(custom: CustomImage): Stack {
  return { imageId: hash("sha256", JSON.stringify(custom)), custom, changes: [] };
}

export function layersOf({ custom, changes }: Stack): string[] {
  return [...(custom?.layers ?? []), ...changes];
}

export function builtInIdOf({ imageId, custom }: Stack): string | undefined {
  return custom ? custom.baseId : imageId;
}

/** The run of neighbours to merge in an image that has too many layers: the one that is cheapest to copy. */
export function runToMerge(sizes: LayerSize[]): { from: number; to: number } | undefined {
  if (sizes.length <= MAX_IMAGE_LAYERS) return undefined;
  const length = sizes.length - MERGED_IMAGE_LAYERS + 1;
  const costs = Array.from({ length: MERGED_IMAGE_LAYERS }, (_, from) =>
    sizes.slice(from, from + length).reduce((sum, size) => sum + weightOf(size), 0),
  );
  const from = costs.lastIndexOf(Math.min(...costs));
  return { from, to: from + length };
}

/** About what it takes of a disk. */
export function weightOf({ bytes, entries }: LayerSize): number {
  return bytes + entries * ENTRY_BYTES;
}

/**
 * How many of the top layers to merge, or 0. A layer joins only if it is not much larger than those above it
 * together, so a large one is seldom copied again.
 */
export function countToMerge(sizes: LayerSize[]): number {
  if (sizes.length <= MAX_CHANGES) return 0;
  let [count, total] = [0, 0];
  for (const weight of sizes.map(weightOf).toReversed()) {
    if (sizes.length - count < MAX_CHANGES && weight > 2 * total) break;
    count++;
    total += weight;
  }
  return count;
}
