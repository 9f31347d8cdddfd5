/** What the lanes keep in a folder of images, and which of the earlier kits nothing needs. */
import { existsSync, statSync } from "node:fs";
import { lstat, readdir, rename, stat } from "node:fs/promises";
import { join } from "node:path";
import { diskBytesOf, namesIn } from "../trees.ts";
import { withFolderLock } from "./files.ts";
import { KIT_NAMES, KIT_RECIPES } from "./kit-recipes.ts";
import { findKit, type KitName, kitsFolderOf } from "./kits.ts";

export interface StoredKit {
  /** Its folder's name. */
  id: string;
  /** Of the disk. */
  bytes: number;
  isNeeded: boolean;
}

/** For the server, whose lanes keep the kits that they were opened with. */
export async function listKits(images: string): Promise<StoredKit[]> {
  const folder = kitsFolderOf(images);
  const [entries, kits] = [await namesIn(folder), [] as StoredKit[]];
  for (const name of KIT_NAMES) {
    for (const id of entries.filter((entry) => entry.startsWith(`${name}-`))) {
      const path = join(folder, id);
      kits.push({ id, bytes: await diskBytesOf(path), isNeeded: await isNeeded(images, name, path) });
    }
  }
  return kits;
}

/** Resolves to those that it removed. */
export async function pruneKits(images: string): Promise<StoredKit[]> {
  if ((await listKits(images)).every((kit) => kit.isNeeded)) return [];
  return withFolderLock(kitsFolderOf(images), async (scratch) => {
    const unneeded = (await listKits(images)).filter((kit) => !kit.isNeeded);
    for (const { id } of unneeded) await rename(join(kitsFolderOf(images), id), join(scratch, id));
    return unneeded;
  });
}

async function isNeeded(images: string, name: KitName, folder: string): Promise<boolean> {
  const manifest = statSync(join(kitsFolderOf(images), `${name}.json`), { throwIfNoEntry: false });
  const wasReplacedUnderThisServer = !manifest || manifest.ctimeMs > performance.timeOrigin;
  if (wasReplacedUnderThisServer || findKit(images, name)?.folder === folder) return true;
  return isRunning(join(folder, KIT_RECIPES[name].program));
}

/** By inode, because a jail knows the program by another path. */
async function isRunning(program: string): Promise<boolean> {
  if (!existsSync(program)) return false;
  const { dev, ino } = await stat(program);
  for (const pid of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
    const running = await stat(`/proc/${pid}/exe`).catch(() => undefined);
    if (running?.dev === dev && running.ino === ino) return true;
  }
  return false;
}

/** Layers as disks for virtual machines. Their lane removes them, and may be doing so now. */
export async function listLayerDisks(images: string): Promise<{ bytes: number }[]> {
  const folder = join(images, "erofs");
  const found = await Promise.all(
    (await namesIn(folder)).map((name) => lstat(join(folder, name, "layer.erofs")).catch(() => undefined)),
  );
  return found.flatMap((stats) => (stats?.isFile() ? [{ bytes: stats.blocks * 512 }] : []));
}
