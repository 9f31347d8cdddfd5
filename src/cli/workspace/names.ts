/** Which of a sandbox's paths may be written on the user's disk. */
import { isUnfitForWindows } from "../windows-names.ts";

const MAX_NAME_BYTES = 255;
/** With the folder's own path, this is near what macOS allows. */
const MAX_PATH_BYTES = 900;

/** A name that is not UTF-8 has been decoded with U+FFFD. */
const UNSAFE_CHARACTERS = /[\p{Cc}\\\uFFFD]/u;
/** On Windows, `GIT~1` may be `.git`. */
const SHORT_NAME = /~\d+(\.|$)/;

/** Names that APFS, HFS+ or NTFS would take for each other fold to the same text. */
export function fold(path: string): string {
  return path
    .replaceAll(/\p{Default_Ignorable_Code_Point}/gu, "")
    .normalize("NFKC")
    .toLowerCase()
    .toUpperCase()
    .toLowerCase()
    .split("/")
    .map((name) => name.replace(/(?<=.):.*/, "").replace(/(?<=[^. ])[. ]+$/, ""))
    .join("/");
}

export function isGitFolder(name: string): boolean {
  return /^(\.git|git~\d+)$/.test(fold(name));
}

/** Git's hooks are the only files in its folder that can be applied. */
export function isGitHook(path: string): boolean {
  return /^\.git\/hooks\/[a-z][a-z\d-]{0,63}$/.test(path);
}

/** Why the path cannot be applied, if it cannot. */
export function faultOfPath(path: string, platform: NodeJS.Platform = process.platform): string | undefined {
  const names = path.split("/");
  if (names.some((name) => /^\.{0,2}$/.test(name)) || /^[a-z]:/i.test(path))
    return "it leads out of the folder";
  if (UNSAFE_CHARACTERS.test(path)) return "its name has a backslash or a control character, or is not UTF-8";
  if (
    Buffer.byteLength(path) > MAX_PATH_BYTES ||
    names.some((name) => Buffer.byteLength(name) > MAX_NAME_BYTES)
  )
    return `its path is over ${MAX_PATH_BYTES} bytes, or a name in it over ${MAX_NAME_BYTES}`;
  if (!isGitHook(path) && names.some(isGitFolder))
    return "it is git's own folder, whose hooks and config git would run";
  if (platform === "win32" && names.some((name) => isUnfitForWindows(name) || SHORT_NAME.test(name)))
    return "Windows reads its name as another";
  return undefined;
}
