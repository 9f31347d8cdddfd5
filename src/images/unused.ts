/** What a folder of images takes of the disk, and which of its earlier builds nothing needs. */
import { existsSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { runProgram } from "../program.ts";
import { diskBytesOf, namesIn } from "../trees.ts";
import { blobPath, unpackedPath } from "./layers.ts";
import {
  imageIdOf,
  listManifests,
  listPinned,
  pinnedPath,
  readManifest,
  readPinnedManifest,
} from "./manifest.ts";

export interface Inventory {
  /** The layers' digests, by image id. */
  images: Map<string, string[]>;
  /** The ids that the templates' names stand for. */
  current: string[];
  /** All the layers that are there, whether or not a manifest names them. */
  digests: string[];
}

export interface Unused {
  ids: string[];
  digests: string[];
}

export async function takeInventory(images: string): Promise<Inventory> {
  const named = await Promise.all((await listManifests(images)).map((name) => readManifest(images, name)));
  const pinned = await Promise.all((await listPinned(images)).map((id) => readPinnedManifest(images, id)));
  const any = { digest: "sha256:any" };
  const names = await Promise.all(
    [blobPath(images, any), unpackedPath(images, any)].map((path) => namesIn(dirname(path))),
  );
  return {
    images: new Map(
      [...named, ...pinned]
        .filter((manifest) => manifest !== undefined)
        .map((manifest) => [imageIdOf(manifest), manifest.layers.map(({ digest }) => digest)]),
    ),
    current: named.filter((manifest) => manifest !== undefined).map(imageIdOf),
    digests: [...new Set(names.flat())]
      .filter((name) => /^[0-9a-f]{64}$/.test(name))
      .map((name) => `sha256:${name}`),
  };
}

/** An older release kept no manifests, so an image that has none may rest on any of the layers. */
export function findUnused({ images, current, digests }: Inventory, needed: string[]): Unused {
  if (needed.some((id) => !images.has(id))) return { ids: [], digests: [] };
  const keptIds = new Set([...current, ...needed]);
  const kept = new Set([...keptIds].flatMap((id) => images.get(id)!));
  return {
    ids: [...images.keys()].filter((id) => !keptIds.has(id)),
    digests: digests.filter((digest) => !kept.has(digest)),
  };
}

/** Of the stored tar and the unpacked folder together. */
export async function layerBytes(images: string, digest: string): Promise<number> {
  const paths = [blobPath(images, { digest }), unpackedPath(images, { digest })];
  let bytes = 0;
  for (const path of paths) if (existsSync(path)) bytes += await diskBytesOf(path);
  return bytes;
}

/** Needs the folder's lock. Manifests go first, so that after a crash none names a layer that is gone. */
export async function removeUnused(images: string, scratch: string, { ids, digests }: Unused): Promise<void> {
  for (const id of ids) await rm(pinnedPath(images, id), { force: true });
  if (ids[0]) await runProgram(["sync", dirname(pinnedPath(images, ids[0]))]);
  for (const digest of digests) {
    const unpacked = unpackedPath(images, { digest });
    if (existsSync(unpacked)) await rename(unpacked, join(scratch, basename(unpacked)));
    await rm(blobPath(images, { digest }), { force: true });
  }
}
