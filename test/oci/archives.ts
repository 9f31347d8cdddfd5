/** The entries of images' archives. */
import { descriptorOf, type Entry, type TestImage } from "../support/registry.ts";

export const pathOf = ({ digest }: { digest: string }): string => `blobs/${digest.replace(":", "/")}`;

export function layoutOf(images: [name: string, image: TestImage][]): Record<string, Entry> {
  const manifests = images.map(([name, { manifest }]) => ({
    ...descriptorOf(manifest),
    annotations: { "org.opencontainers.image.ref.name": name },
  }));
  const blobs = images.flatMap(([, { manifest, config, layers }]) => [manifest, config, ...layers]);
  return {
    "oci-layout": '{"imageLayoutVersion":"1.0.0"}',
    "index.json": JSON.stringify({ schemaVersion: 2, manifests }),
    ...Object.fromEntries(blobs.map((blob) => [pathOf(blob), blob.bytes])),
  };
}

/** As before Docker 25: a folder for each layer, with a link where an earlier one has the same tar. */
export function oldSaveOf(images: [name: string, image: TestImage][]): Record<string, Entry> {
  const entries: Record<string, Entry> = {};
  const firstPaths = new Map<string, string>();
  const listed = images.map(([name, { config, layers }], imageNumber) => {
    const Config = `${config.digest.slice(7)}.json`;
    entries[Config] = config.bytes;
    const Layers = layers.map(({ digest, bytes }, layerNumber) => {
      const [path, first] = [`${imageNumber}${layerNumber}/layer.tar`, firstPaths.get(digest)];
      entries[path] = first ? { linkname: `../${first}` } : bytes;
      firstPaths.set(digest, first ?? path);
      return path;
    });
    return { Config, RepoTags: [name], Layers };
  });
  return { ...entries, "manifest.json": JSON.stringify(listed) };
}
