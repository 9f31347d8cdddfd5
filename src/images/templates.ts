/** The templates of a data folder, as images that are ready to mount. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { realpath } from "node:fs/promises";
import type { Home } from "../home.ts";
import { withFolderLock } from "./files.ts";
import type { Image, Templates } from "./image.ts";
import { unpackedPath, unpackLayer } from "./layers.ts";
import { listManifests, readManifest } from "./manifest.ts";

export function openTemplates(home: Home): Templates {
  // Only images are remembered, so a wrong name costs no memory and a later set-up is noticed.
  const images = new Map<string, Promise<Image | undefined>>();
  return {
    find(name) {
      let image = images.get(name);
      if (!image) {
        image = loadImage(home.images, name);
        images.set(name, image);
        image.then(
          (found) => found ?? images.delete(name),
          () => images.delete(name),
        );
      }
      return image;
    },
    names: () => listManifests(home.images),
  };
}

async function loadImage(images: string, name: string): Promise<Image | undefined> {
  const manifest = await readManifest(images, name);
  if (!manifest) return undefined;
  const { layers, config } = manifest;
  for (const layer of layers) {
    if (existsSync(unpackedPath(images, layer))) continue;
    await withFolderLock(images, (scratch) => unpackLayer(images, scratch, layer));
  }
  return {
    id: createHash("sha256").update(JSON.stringify({ layers, config })).digest("hex"),
    layerFolders: await Promise.all(layers.map((layer) => realpath(unpackedPath(images, layer)))),
    ...config,
  };
}
