/** Gives a data folder the `base` template. It is built once for each host, and copied from there. */
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { bootstrap, type ReportProgress } from "./bootstrap.ts";
import { withFolderLock } from "./files.ts";
import { blobPath, copyLayer, isIntact, packLayer, unpackedPath, unpackLayer } from "./layers.ts";
import { FORMAT_VERSION, type Manifest, pinManifest, readManifest, writeManifest } from "./manifest.ts";
import type { Recipe } from "./recipe.ts";

const NAME = "base";
/** A folder of images like a data folder's, with nothing unpacked. Root only. */
export const HOST_CACHE = `/var/cache/glovebox/images-v${FORMAT_VERSION}`;

export async function hasBaseTemplate(images: string, recipe: Recipe): Promise<boolean> {
  const manifest = await readManifest(images, NAME);
  return (
    manifest?.recipe === recipe.hash &&
    manifest.layers.every(
      (layer) => existsSync(blobPath(images, layer)) && existsSync(unpackedPath(images, layer)),
    )
  );
}

export interface InstallOptions {
  report: ReportProgress;
  /** Builds from the mirror even if this recipe was built before, which picks up Debian's updates. */
  rebuild?: boolean;
}

/** Earlier layers stay in the data folder, because sandboxes and snapshots may rest on them. */
export async function installBaseTemplate(
  images: string,
  recipe: Recipe,
  options: InstallOptions,
): Promise<void> {
  await withFolderLock(images, async (scratch) => {
    if (!options.rebuild && (await hasBaseTemplate(images, recipe))) return;
    const replaced = await readManifest(images, NAME);
    if (replaced) await pinManifest(images, replaced);
    const manifest =
      (await findReusable(images, recipe, options)) ??
      (await withFolderLock(HOST_CACHE, async (cacheScratch) => {
        const cached =
          (await findReusable(HOST_CACHE, recipe, options)) ??
          (await buildIntoCache(recipe, cacheScratch, options.report));
        for (const layer of cached.layers) await copyLayer(HOST_CACHE, images, scratch, layer);
        return cached;
      }));
    options.report("Unpacking the image");
    for (const layer of manifest.layers) await unpackLayer(images, scratch, layer);
    await writeManifest(images, scratch, NAME, manifest);
  });
}

async function findReusable(
  images: string,
  recipe: Recipe,
  { rebuild }: InstallOptions,
): Promise<Manifest | undefined> {
  const manifest = await readManifest(images, NAME);
  if (rebuild || manifest?.recipe !== recipe.hash) return undefined;
  const intact = await Promise.all(manifest.layers.map((layer) => isIntact(images, layer)));
  return intact.every(Boolean) ? manifest : undefined;
}

async function buildIntoCache(recipe: Recipe, scratch: string, report: ReportProgress): Promise<Manifest> {
  const previous = await readManifest(HOST_CACHE, NAME);
  const tree = await bootstrap(recipe, scratch, report);
  report("Packing the image");
  const layer = await packLayer(HOST_CACHE, scratch, tree);
  const manifest: Manifest = {
    version: FORMAT_VERSION,
    recipe: recipe.hash,
    layers: [layer],
    config: recipe.config,
  };
  await writeManifest(HOST_CACHE, scratch, NAME, manifest);
  for (const old of previous?.layers ?? []) {
    if (old.digest !== layer.digest) await rm(blobPath(HOST_CACHE, old), { force: true });
  }
  return manifest;
}
