/** Reads single entries of the user's folder, and never through a link. */
import { lstatSync, readlinkSync, type Stats } from "node:fs";
import { sep } from "node:path";
import { chunksOf, hashOf } from "../hashed-files.ts";
import type { Entry } from "./tree.ts";

const HAS_MODES = process.platform !== "win32";

/** Resolves to nothing for a socket, a pipe or a device. A disk with no modes is taken to have `presumedMode`. */
export async function readEntry(
  path: string,
  stats: Stats = lstatSync(path),
  presumedMode = 0o644,
): Promise<Entry | undefined> {
  if (stats.isDirectory()) return { type: "folder", mode: HAS_MODES ? stats.mode & 0o777 : 0o755 };
  if (stats.isSymbolicLink()) return { type: "link", target: readlinkSync(path).replaceAll(sep, "/") };
  if (!stats.isFile()) return undefined;
  const { size, mode } = stats;
  const sha256 = await hashOf(chunksOf(path, size));
  return { type: "file", sha256, size, mode: HAS_MODES ? mode & 0o777 : presumedMode };
}
