/** The stored description of a template: `templates/<name>.json` in a folder of images. */
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { writeFileAtomically } from "../atomic-file.ts";
import { GloveboxError, hasCode } from "../errors.ts";
import { namesIn } from "../trees.ts";
import { publish } from "./files.ts";

export const FORMAT_VERSION = 1;
export const LAYER_MEDIA_TYPE = "application/vnd.oci.image.layer.v1.tar";
export const TEMPLATE_NAME = /^[a-z0-9][a-z0-9_-]{0,62}$/;

const layerSchema = z.object({
  mediaType: z.literal(LAYER_MEDIA_TYPE),
  digest: z.string().regex(/^sha256:[0-9a-f]{64}$/),
  size: z.int(),
});

/** An image's id is a hash of this, so a new field is optional and comes last. */
export const configSchema = z.object({
  user: z.string(),
  workdir: z.string().optional(),
  env: z.record(z.string(), z.string()),
  start: z
    .object({
      command: z.string().optional(),
      ready: z.string().optional(),
      user: z.string(),
      cwd: z.string().optional(),
    })
    .optional(),
  memoryMiB: z.int().positive().optional(),
  lane: z.string().optional(),
});

const manifestSchema = z.object({
  version: z.literal(FORMAT_VERSION),
  /** A hash of what the template was built from. */
  recipe: z.string(),
  /** Lowest first. */
  layers: z.array(layerSchema).min(1),
  config: configSchema,
});

export type Layer = z.infer<typeof layerSchema>;
export type Manifest = z.infer<typeof manifestSchema>;

export function imageIdOf({ layers, config }: Manifest): string {
  return hash("sha256", JSON.stringify({ layers, config }));
}

export async function readManifest(images: string, name: string): Promise<Manifest | undefined> {
  return TEMPLATE_NAME.test(name) ? readManifestAt(join(images, "templates", `${name}.json`)) : undefined;
}

/** Keeps a manifest under its image's id, where a rebuild of the template does not replace it. */
export async function pinManifest(images: string, manifest: Manifest): Promise<void> {
  const path = pinnedPath(images, imageIdOf(manifest));
  if (existsSync(path)) return;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  writeFileAtomically(path, JSON.stringify(manifest));
}

export async function readPinnedManifest(images: string, id: string): Promise<Manifest | undefined> {
  return /^[0-9a-f]{64}$/.test(id) ? readManifestAt(pinnedPath(images, id)) : undefined;
}

export function pinnedPath(images: string, id: string): string {
  return join(images, "manifests", `${id}.json`);
}

async function readManifestAt(path: string): Promise<Manifest | undefined> {
  let version: number | undefined;
  try {
    const stored: unknown = JSON.parse(await readFile(path, "utf8"));
    version = z.object({ version: z.number() }).parse(stored).version;
    return manifestSchema.parse(stored);
  } catch (cause) {
    if (hasCode(cause, "ENOENT")) return undefined;
    if (!(cause instanceof SyntaxError || cause instanceof z.ZodError)) throw cause;
    throw new GloveboxError(
      "misconfigured",
      version === undefined || version === FORMAT_VERSION
        ? `${path} is damaged. Remove it and run "glovebox setup".`
        : `${path} has format version ${version}, and this Glovebox reads version ${FORMAT_VERSION}. Upgrade Glovebox, or use another GLOVEBOX_HOME.`,
      { cause },
    );
  }
}

/** Call with the folder's lock held. */
export async function writeManifest(
  images: string,
  scratch: string,
  name: string,
  manifest: Manifest,
): Promise<void> {
  const draft = join(scratch, "manifest.json");
  await writeFile(draft, `${JSON.stringify(manifest, undefined, 2)}\n`);
  await publish(draft, join(images, "templates", `${name}.json`));
}

/** The templates' names. */
export function listManifests(images: string): Promise<string[]> {
  return manifestsIn(join(images, "templates"));
}

/** The images' ids. */
export function listPinned(images: string): Promise<string[]> {
  return manifestsIn(join(images, "manifests"));
}

async function manifestsIn(folder: string): Promise<string[]> {
  return (await namesIn(folder))
    .filter((file) => file.endsWith(".json"))
    .map((file) => basename(file, ".json"))
    .toSorted();
}
