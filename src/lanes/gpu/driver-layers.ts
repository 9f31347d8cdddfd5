/** The driver's files as a read-only layer on top of an image. Unlike a mount, a layer follows none of the image's links. */
import { hash } from "node:crypto";
import { constants, existsSync, lstatSync, statSync } from "node:fs";
import { chmod, copyFile, mkdir, mkdtemp, rename, rm, symlink } from "node:fs/promises";
import { dirname, join } from "node:path";
import { namesIn } from "../../trees.ts";
import type { Ground } from "../ground.ts";
import { findProgram, ownProgram } from "../programs.ts";

export const TOOL_PATH = "/usr/bin/glovebox-gpu";

export const TRIPLET = process.arch === "arm64" ? "aarch64-linux-gnu" : "x86_64-linux-gnu";
/** Where the loaders of Debian's family and of Red Hat's look with no cache and no variable. Others look in /usr/lib. */
const LIBRARY_FOLDERS = [`/usr/lib/${TRIPLET}`, "/usr/lib64"];

export interface DriverFile {
  source: string;
  /** Absolute, or a library's bare name. */
  path: string;
}

export class DriverLayers {
  readonly #folder: string;
  readonly #files: DriverFile[];
  readonly #spawner: Ground["spawner"];
  /** Running sandboxes keep the layer of the driver that they started with. */
  readonly #version: string;
  readonly #layers = new Map<string, Promise<string>>();

  constructor(folder: string, files: DriverFile[], { spawner, programsFolder }: Ground) {
    this.#folder = folder;
    this.#files = [...files, { source: ownProgram(programsFolder, "gpu"), path: TOOL_PATH }];
    this.#spawner = spawner;
    const stamps = this.#files.map(({ source, path }) => {
      const { size, mtimeMs } = statSync(source);
      return [path, size, mtimeMs];
    });
    this.#version = hash("sha256", JSON.stringify(stamps)).slice(0, 16);
  }

  layerFor(layerFolders: string[]): Promise<string> {
    const isInImage = (path: string): boolean => layerFolders.some((layer) => isRealFolder(layer, path));
    const libraries = LIBRARY_FOLDERS.find(isInImage) ?? "/usr/lib";
    let layer = this.#layers.get(libraries);
    if (!layer) {
      this.#layers.set(libraries, (layer = this.#make(libraries)));
      layer.catch(() => this.#layers.delete(libraries));
    }
    return layer;
  }

  /** Those of other drivers, and drafts. No sandbox may be running. */
  async removeOthers(): Promise<void> {
    for (const name of await namesIn(this.#folder))
      if (!name.startsWith(this.#version)) await rm(join(this.#folder, name), { recursive: true });
  }

  async #make(libraries: string): Promise<string> {
    const layer = join(this.#folder, this.#version + libraries.replaceAll("/", "-"));
    if (existsSync(layer)) return layer;
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    const draft = await mkdtemp(join(this.#folder, "draft-"));
    try {
      await chmod(draft, 0o755);
      for (const { source, path } of this.#files) {
        const copy = join(draft, path.startsWith("/") ? "" : libraries, path);
        await makeFolders(dirname(copy));
        await copyFile(source, copy, constants.COPYFILE_FICLONE);
        // Never setuid.
        await chmod(copy, 0o755);
      }
      const linker = join(draft, libraries, "libcuda.so");
      await this.#spawner.run([["run", findProgram("ldconfig") ?? "/sbin/ldconfig", "-n", dirname(linker)]]);
      if (!existsSync(linker)) await symlink("libcuda.so.1", linker);
      await this.#spawner.run([["sync-file-system", draft]]);
      await rename(draft, layer);
      return layer;
    } finally {
      await rm(draft, { recursive: true, force: true });
    }
  }
}

/** Whatever the umask. */
async function makeFolders(path: string): Promise<void> {
  if (existsSync(path)) return;
  await makeFolders(dirname(path));
  await mkdir(path);
  await chmod(path, 0o755);
}

/** Follows no link. Layers never change, so this cannot race. */
function isRealFolder(layer: string, path: string): boolean {
  if (path === "/") return true;
  return (
    isRealFolder(layer, dirname(path)) &&
    lstatSync(join(layer, path), { throwIfNoEntry: false })?.isDirectory() === true
  );
}
