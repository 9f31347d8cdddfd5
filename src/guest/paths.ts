import { posix } from "node:path";

/** A clean path with no final slash. The agent starts a relative one at the user's home, which `~` also means. */
export function cleanPath(path: string): string {
  return posix.normalize(path.replace(/^~(?=\/|$)/, ".")).replace(/(?<=.)\/$/, "");
}
