/**
 * Gives a data folder a built-in template that lies on `base`. Each of its layers is built once for a host, and
 * copied from there. The long work is done under locks of the template's own, taken in this order: its workshop in the
 * data folder, then its cache. The data folder's lock is held only to move the result in.
 */
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { GloveboxError, hasCode, messageOf } from "../errors.ts";
import { HOST_CACHE } from "./base-template.ts";
import type { ReportProgress } from "./bootstrap.ts";
import { type BuildLayer, finish, installPackages } from "./derived-layers.ts";
import { type DerivedRecipe, readDerivedRecipe } from "./derived-recipe.ts";
import { type LockOptions, publish, withFolderLock } from "./files.ts";
import {
  blobPath,
  copyLayer,
  isIntact,
  packLayer,
  unpackedPath,
  unpackIntactLayer,
  unpackLayer,
} from "./layers.ts";
import {
  FORMAT_VERSION,
  type Layer,
  type Manifest,
  pinManifest,
  readManifest,
  writeManifest,
} from "./manifest.ts";

/** Raise it when the same recipe would give other layers. */
const BUILDER_VERSION = 1;

export interface BuildOptions {
  report: ReportProgress;
  signal?: AbortSignal | undefined;
}

interface Work extends BuildOptions {
  images: string;
  /** A scratch folder on the same disk, laid out as a folder of images. */
  workshop: string;
  recipe: DerivedRecipe;
}

interface Stage {
  name: string;
  /** All that it depends on, besides the layers beneath it. */
  inputs: unknown;
  build: BuildLayer;
}

interface Plan {
  recipe: DerivedRecipe;
  base: Manifest;
  stages: Stage[];
  hash: string;
}

/** Whether it was built from today's recipe, on today's `base`. */
export async function hasDerivedTemplate(images: string, folder: string): Promise<boolean> {
  return isInstalled(images, await planOf(images, folder));
}

/** Earlier layers stay in the data folder, because sandboxes and snapshots may rest on them. */
export async function installDerivedTemplate(
  images: string,
  folder: string,
  options: BuildOptions,
): Promise<void> {
  if (await hasDerivedTemplate(images, folder)) return;
  const build = async (workshop: string): Promise<void> => {
    const plan = await planOf(images, folder);
    if (await isInstalled(images, plan)) return;
    const layers = [...plan.base.layers];
    for (const layer of layers) {
      if (!existsSync(unpackedPath(images, layer)))
        await withFolderLock(images, (scratch) => unpackLayer(images, scratch, layer));
    }
    for (const stage of plan.stages)
      layers.push(await fetchLayer({ ...options, images, workshop, recipe: plan.recipe }, stage, layers));
    const { name, config } = plan.recipe;
    await moveIn(
      images,
      workshop,
      name,
      { version: FORMAT_VERSION, recipe: plan.hash, layers, config },
      options,
    );
  };
  await withFolderLock(join(images, "workshops", basename(folder)), build, patiently(options));
}

async function planOf(images: string, folder: string): Promise<Plan> {
  const base = await readManifest(images, "base");
  if (!base)
    throw new GloveboxError("misconfigured", 'The base template has not been built. Run "glovebox setup".');
  const recipe = readDerivedRecipe(folder, base.config);
  const { packages, dpkgOptions, files, finish: script, config } = recipe;
  const stages: Stage[] = [];
  if (packages.length > 0)
    stages.push({
      name: "packages",
      inputs: dpkgOptions ? [packages, dpkgOptions] : packages,
      build: installPackages,
    });
  if (files.length > 0 || script)
    stages.push({ name: "finish", inputs: [files, script, config.env], build: finish });
  return { recipe, base, stages, hash: hashOf([stages.map(({ inputs }) => inputs), config, base.layers]) };
}

async function isInstalled(images: string, plan: Plan): Promise<boolean> {
  const manifest = await readManifest(images, plan.recipe.name);
  if (manifest?.recipe !== plan.hash) return false;
  for (const layer of manifest.layers) if (!(await isUsable(images, layer))) return false;
  return true;
}

async function isUsable(images: string, layer: Layer): Promise<boolean> {
  return existsSync(unpackedPath(images, layer))
    ? existsSync(blobPath(images, layer))
    : isIntact(images, layer);
}

/** Afterwards the data folder or the workshop has the layer, stored and unpacked. The cache keeps each stage's latest. */
function fetchLayer(work: Work, stage: Stage, beneath: Layer[]): Promise<Layer> {
  const { images, workshop, recipe, report } = work;
  const cache = join(HOST_CACHE, "derived", recipe.name);
  const key = hashOf([stage.inputs, beneath]);
  const fetch = async (scratch: string): Promise<Layer> => {
    // One that is damaged is built again.
    const cached = await readManifest(cache, stage.name).catch(() => undefined);
    const old = cached?.layers[0];
    if (old && cached.recipe === key) {
      if ([blobPath, unpackedPath].every((pathIn) => existsSync(pathIn(images, old)))) return old;
      if (await isIntact(cache, old)) {
        report("Unpacking the image");
        await copyLayer(cache, workshop, workshop, old);
        await unpackIntactLayer(workshop, workshop, old);
        return old;
      }
    }

    const changes = await buildChanges(work, stage, beneath, join(scratch, "site"));
    report("Packing the image");
    const layer = await packLayer(cache, scratch, changes);
    const manifest: Manifest = {
      version: FORMAT_VERSION,
      recipe: key,
      layers: [layer],
      config: recipe.config,
    };
    await writeManifest(cache, scratch, stage.name, manifest);
    if (old && old.digest !== layer.digest) await rm(blobPath(cache, old), { force: true });
    await copyLayer(cache, workshop, workshop, layer);
    // On one disk, what was packed can serve as the unpacked layer.
    await publish(changes, unpackedPath(workshop, layer)).catch((error: unknown) => {
      if (!hasCode(error, "EXDEV")) throw error;
      return unpackIntactLayer(workshop, workshop, layer);
    });
    return layer;
  };
  return withFolderLock(cache, fetch, patiently(work));
}

async function buildChanges(work: Work, stage: Stage, layers: Layer[], scratch: string): Promise<string> {
  const { images, workshop, recipe, report, signal } = work;
  const beneath = layers.map((layer) =>
    unpackedPath(existsSync(unpackedPath(workshop, layer)) ? workshop : images, layer),
  );
  await mkdir(scratch);
  try {
    return await stage.build(recipe, { scratch, beneath, report, signal });
  } catch (cause) {
    signal?.throwIfAborted();
    throw new GloveboxError(
      "misconfigured",
      `Building the ${recipe.name} template failed. It needs a Debian mirror and 3 GB free in ${HOST_CACHE}. Fix what follows, then run "glovebox setup ${recipe.name}".\n${messageOf(cause)}`,
      { cause },
    );
  }
}

/** In one hold of the lock, or a prune would take the layers for unused. */
function moveIn(
  images: string,
  workshop: string,
  name: string,
  manifest: Manifest,
  { signal }: BuildOptions,
): Promise<void> {
  const move = async (scratch: string): Promise<void> => {
    for (const layer of manifest.layers) {
      for (const pathIn of [blobPath, unpackedPath]) {
        const [from, to] = [pathIn(workshop, layer), pathIn(images, layer)];
        // A tar that is there may be the damaged one that this build replaces.
        if (existsSync(from) && (pathIn === blobPath || !existsSync(to))) await publish(from, to);
      }
      // A prune may have taken one that was there when the build looked.
      await unpackLayer(images, scratch, layer);
    }
    const replaced = await readManifest(images, name);
    if (replaced) await pinManifest(images, replaced);
    await writeManifest(images, scratch, name, manifest);
  };
  return withFolderLock(images, move, { signal });
}

function patiently({ report, signal }: BuildOptions): LockOptions {
  return { signal, onWait: () => report("Waiting for another build") };
}

function hashOf(inputs: unknown): string {
  return hash("sha256", JSON.stringify([BUILDER_VERSION, inputs]));
}
