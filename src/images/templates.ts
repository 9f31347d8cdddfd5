/** The templates of a data folder, as images that are ready to mount. */
import { existsSync } from "node:fs";
import { realpath } from "node:fs/promises";
import type { Home } from "../home.ts";
import { withFolderLock } from "./files.ts";
import type { Image, Templates } from "./image.ts";
import { unpackedPath, unpackLayer } from "./layers.ts";
import {
  imageIdOf,
  listManifests,
  type Manifest,
  pinManifest,
  readManifest,
  readPinnedManifest,
} from "./manifest.ts";

type Finder = (key: string) => Promise<Image | undefined>;

export function openTemplates({ images }: Home): Templates {
  return {
    find: remembering(async (name) => loadImage(images, await readManifest(images, name))),
    findById: remembering(async (id) => loadImage(images, await readPinnedManifest(images, id))),
    names: () => listManifests(images),
  };
}

/** Only images are remembered, so a wrong name costs no memory and a later set-up is noticed. */
function remembering(load: Finder): Finder {
  const loaded = new Map<string, Promise<Image | undefined>>();
  return (key) => {
    let image = loaded.get(key);
    if (!image) {
      image = load(key);
      loaded.set(key, image);
      image.then(
        (found) => found ?? loaded.delete(key),
        () => loaded.delete(key),
      );
    }
    return image;
  };
}

async function loadImage(images: string, manifest: Manifest | undefined): Promise<Image | undefined> {
  if (!manifest) return undefined;
  const { layers, config } = manifest;
  await pinManifest(images, manifest);
  for (const layer of layers) {
    if (existsSync(unpackedPath(images, layer))) continue;
    await withFolderLock(images, (scratch) => unpackLayer(images, scratch, layer));
  }
  return {
    id: imageIdOf(manifest),
    layerFolders: await Promise.all(layers.map((layer) => realpath(unpackedPath(images, layer)))),
    ...config,
  };
}
