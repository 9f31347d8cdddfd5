/** Kits: the programs of the lanes that need more than the host has. Set-up fetches them into the images folder. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

export type KitName = "microvm" | "gvisor";

export interface Kit {
  /** Changes whenever a file in it does. */
  id: string;
  folder: string;
  /** Debian's, by package. */
  versions: Record<string, string>;
}

export function kitsFolderOf(imagesFolder: string): string {
  return join(imagesFolder, "kits");
}

/** The one that set-up fetched last. */
export function findKit(imagesFolder: string, name: KitName): Kit | undefined {
  const manifest = join(kitsFolderOf(imagesFolder), `${name}.json`);
  if (!existsSync(manifest)) return undefined;
  const { id, versions } = JSON.parse(readFileSync(manifest, "utf8")) as Omit<Kit, "folder">;
  const folder = join(kitsFolderOf(imagesFolder), `${name}-${id}`);
  return existsSync(folder) ? { id, versions, folder } : undefined;
}
