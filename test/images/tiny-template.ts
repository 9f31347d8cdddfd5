/** Folders of images whose `base` is a few megabytes, for tests that move or prune a template. */
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { chownSync, cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { withFolderLock } from "../../src/images/files.ts";
import { packLayer, unpackLayer } from "../../src/images/layers.ts";
import { imageIdOf, type Manifest, writeManifest } from "../../src/images/manifest.ts";
import { readRecipe } from "../../src/images/recipe.ts";
import { CHECKOUT, TestServer } from "../support/server.ts";

const PROGRAMS = ["/bin/bash", "/bin/cat", "/bin/sleep"];

interface Extras {
  programs?: string[];
  folders?: string[];
}

export interface Build {
  id: string;
  digest: string;
  /** What its `/build` holds. No two builds have the same. */
  mark: string;
}

/** Makes a new build the folder's `base`. It has the host's bash, cat and sleep, and whatever else is asked for. */
export function buildTinyTemplate(
  images: string,
  { programs = [], folders = [] }: Extras = {},
): Promise<Build> {
  return withFolderLock(images, async (scratch) => {
    const [tree, mark] = [join(scratch, "tree"), randomUUID()];
    for (const folder of ["etc", "home/user", "root", "tmp", ...folders])
      mkdirSync(join(tree, folder), { recursive: true });
    chownSync(join(tree, "home/user"), 1000, 1000);
    const all = [...PROGRAMS, ...programs];
    const libraries = execFileSync("ldd", all, { encoding: "utf8" }).match(/\/\S+(?= \()/g)!;
    for (const path of new Set([...all, ...libraries])) cpSync(path, join(tree, path), { dereference: true });
    writeFileSync(
      join(tree, "etc/passwd"),
      "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n",
    );
    writeFileSync(join(tree, "etc/group"), "root:x:0:\nuser:x:1000:\n");
    writeFileSync(join(tree, "build"), mark);
    writeFileSync(join(tree, "doomed"), "");

    const layer = await packLayer(images, scratch, tree);
    await unpackLayer(images, scratch, layer);
    // With the real recipe's hash, no server takes it for out of date.
    const { hash: recipe, config } = readRecipe(join(CHECKOUT, "templates/base"));
    const manifest: Manifest = { version: 1, recipe, layers: [layer], config };
    await writeManifest(images, scratch, "base", manifest);
    return { id: imageIdOf(manifest), digest: layer.digest, mark };
  });
}

export interface TinyInstallation {
  server: TestServer;
  images: string;
  build: Build;
  dispose(): Promise<void>;
}

/** A server with no pool, whose images no other server shares. */
export async function startTinyInstallation(): Promise<TinyInstallation> {
  const images = mkdtempSync("/var/tmp/glovebox-images-");
  const remove = () => rmSync(images, { recursive: true });
  try {
    const build = await buildTinyTemplate(images);
    const relink = 'ln -sfn "$0" "$GLOVEBOX_HOME/images" && exec "$@"';
    const server = await TestServer.start({ pool: 0, wrapper: ["sh", "-c", relink, images] });
    return { server, images, build, dispose: () => server.dispose().finally(remove) };
  } catch (error) {
    remove();
    throw error;
  }
}
