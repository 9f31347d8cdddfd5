/** Where in a sandbox volumes may be mounted. */
import { posix } from "node:path";
import { GloveboxError } from "../errors.ts";

const MAX_MOUNTS = 16;
const KERNELS_FOLDERS = ["/proc", "/sys", "/dev"];
/** With one of these hidden, no command could start. */
const SYSTEMS_FOLDERS = ["/etc", "/bin", "/lib", "/usr", "/usr/bin", "/usr/lib"];

const isWithin = (path: string, folder: string): boolean => `${path}/`.startsWith(`${folder}/`);

/** Gives the paths in their normal form. */
export function checkMountPoints(paths: string[]): string[] {
  if (paths.length > MAX_MOUNTS)
    throw new GloveboxError("invalid_argument", `A sandbox may mount ${MAX_MOUNTS} volumes. Give it fewer.`);
  const normal = paths.map((path) => posix.resolve("/", path));
  for (const [index, path] of normal.entries()) {
    const refuse = (problem: string): never => {
      throw new GloveboxError(
        "invalid_argument",
        `A volume cannot be mounted at ${JSON.stringify(paths[index])}: ${problem}.`,
      );
    };
    if (!paths[index]!.startsWith("/")) refuse("the path must be absolute");
    if (path.includes("\0") || path.split("/").some((name) => Buffer.byteLength(name) > 255))
      refuse("each name in the path must have at most 255 bytes, and no NUL");
    if (path === "/" || KERNELS_FOLDERS.some((folder) => isWithin(path, folder)))
      refuse("choose a folder outside /proc, /sys and /dev, such as /mnt/data");
    if (SYSTEMS_FOLDERS.includes(path))
      refuse("it would hide the system's own files. Choose another folder, such as /mnt/data");
    const outer = normal.find((other, at) => at !== index && isWithin(path, other));
    if (outer) refuse(`another is at ${outer}, and volumes cannot be nested`);
  }
  return normal;
}
