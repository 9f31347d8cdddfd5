/**
 * Layers in a folder of images. `blobs/sha256/<digest>` is the stored tar; `unpacked/<digest>` is a cache of it.
 * Whatever takes a scratch folder needs the folder's lock. Only layers that the host itself built come through
 * here, which is why plain tar may unpack them.
 */
import { createHash } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { copyFile, link, mkdtemp, stat } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { GloveboxError, hasCode } from "../errors.ts";
import { runProgram } from "../program.ts";
import { publish } from "./files.ts";
import { LAYER_MEDIA_TYPE, type Layer } from "./manifest.ts";

const TAR = ["tar", "--numeric-owner", "--xattrs", "--xattrs-include=*", "--xattrs-exclude=security.selinux"];

/** What overlayfs notes about one mount. Only its mark for an opaque folder means anything in another. */
const WITHOUT_OVERLAY_NOTES = ["[!o]*", "origin"].map((name) => `--xattrs-exclude=trusted.overlay.${name}`);

export function blobPath(images: string, layer: Pick<Layer, "digest">): string {
  return join(images, "blobs", ...layer.digest.split(":"));
}

export function unpackedPath(images: string, layer: Pick<Layer, "digest">): string {
  return join(images, "unpacked", layer.digest.replace("sha256:", ""));
}

export async function packLayer(images: string, scratch: string, tree: string): Promise<Layer> {
  const draft = join(scratch, "layer.tar");
  const format = [
    "--format=pax",
    "--pax-option=delete=atime,delete=ctime",
    "--sort=name",
    ...WITHOUT_OVERLAY_NOTES,
  ];
  await runProgram([...TAR, ...format, "--create", "--file", draft, "--directory", tree, "."]);
  const layer: Layer = {
    mediaType: LAYER_MEDIA_TYPE,
    digest: await digestOf(draft),
    size: (await stat(draft)).size,
  };
  await publish(draft, blobPath(images, layer));
  return layer;
}

export async function isIntact(images: string, layer: Layer): Promise<boolean> {
  const path = blobPath(images, layer);
  return existsSync(path) && (await digestOf(path)) === layer.digest;
}

export async function copyLayer(from: string, images: string, scratch: string, layer: Layer): Promise<void> {
  const draft = join(scratch, "layer.tar");
  try {
    await link(blobPath(from, layer), draft);
  } catch (error) {
    if (!hasCode(error, "EXDEV")) throw error;
    await copyFile(blobPath(from, layer), draft);
  }
  await publish(draft, blobPath(images, layer));
}

export async function unpackLayer(images: string, scratch: string, layer: Layer): Promise<void> {
  if (existsSync(unpackedPath(images, layer))) return;
  const blob = blobPath(images, layer);
  if (!(await isIntact(images, layer))) {
    throw new GloveboxError(
      "misconfigured",
      `The layer ${blob} is missing or damaged. Run "glovebox setup" to replace it.`,
    );
  }
  await unpackIntactLayer(images, scratch, layer);
}

/** For a tar that has just been checked. */
export async function unpackIntactLayer(images: string, scratch: string, layer: Layer): Promise<void> {
  const blob = blobPath(images, layer);
  const draft = await mkdtemp(join(scratch, "unpacked-"));
  await runProgram([...TAR, "--extract", "--preserve-permissions", "--file", blob, "--directory", draft]);
  await publish(draft, unpackedPath(images, layer));
}

async function digestOf(path: string): Promise<string> {
  const hash = createHash("sha256");
  await pipeline(createReadStream(path, { highWaterMark: 1 << 20 }), hash);
  return `sha256:${hash.digest("hex")}`;
}
