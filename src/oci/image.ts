/** An OCI image for this host's architecture, wherever it came from. Its configuration has been checked. */

import { GloveboxError } from "../errors.ts";

export const MAX_OCI_LAYERS = 128;

/** A layer arrived damaged, and opening it again takes it from another place. */
export class DamagedCopy extends GloveboxError {}

export interface OciConfig {
  /** As the image has it: a name or a number, and optionally `:` and a group. */
  user?: string | undefined;
  /** Absolute. */
  workdir?: string | undefined;
  env: Record<string, string>;
  entrypoint?: string[] | undefined;
  cmd?: string[] | undefined;
  shell?: string[] | undefined;
  /** Instructions that a build on the image is meant to begin with. */
  onBuild?: string[] | undefined;
}

export interface OciLayer {
  /** The digest of its tar, uncompressed. */
  diffId: string;
  /** As it is stored. */
  size: number;
  /**
   * The tar, uncompressed. It fails, at the latest in place of its end, unless both digests match.
   * `onBytes` is told how many more of the stored bytes have arrived.
   */
  open(signal: AbortSignal, onBytes: (count: number) => void): AsyncIterable<Buffer>;
}

export interface OciImage {
  /** The digest of its configuration, which names its layers. */
  id: string;
  config: OciConfig;
  /** Lowest first. */
  layers: OciLayer[];
}

/** What a build may bring for its one registry. */
export type Login =
  | { type: "registry"; username: string; password: string }
  | { type: "gcp"; serviceAccountJson: string }
  | { type: "aws"; awsAccessKeyId: string; awsSecretAccessKey: string; awsRegion: string };
