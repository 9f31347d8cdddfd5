/** Files and their changes in E2B's shapes. */
import { constants } from "node:fs";
import { posix } from "node:path";
import type { Entry } from "../../guest/entry.ts";
import type { Change } from "../../guest/files.ts";

const { S_IFMT, S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK } = constants;

const TYPES: Record<number, string> = {
  [S_IFREG]: "FILE_TYPE_FILE",
  [S_IFDIR]: "FILE_TYPE_DIRECTORY",
  [S_IFLNK]: "FILE_TYPE_SYMLINK",
};

/** As Go prints them. */
const TYPE_LETTERS: Record<number, string> = {
  [S_IFDIR]: "d",
  [S_IFLNK]: "L",
  [S_IFIFO]: "p",
  [S_IFSOCK]: "S",
  [S_IFCHR]: "Dc",
  [S_IFBLK]: "D",
};

function permissions(mode: number): string {
  const bits = "rwxrwxrwx".replace(/./g, (letter, index: number) => (mode & (0o400 >> index) ? letter : "-"));
  return (TYPE_LETTERS[mode & S_IFMT] ?? "-") + bits;
}

export function metadataField(metadata: Entry["metadata"]): Record<string, string> | undefined {
  return metadata.length > 0 ? Object.fromEntries(metadata) : undefined;
}

export function entryInfo(entry: Entry): object {
  const isSymlink = (entry.mode & S_IFMT) === S_IFLNK;
  return {
    name: posix.basename(entry.path) || "/",
    type: TYPES[entry.targetMode & S_IFMT] ?? "FILE_TYPE_UNSPECIFIED",
    path: entry.path,
    size: String(entry.size),
    mode: entry.targetMode & 0o777,
    permissions: permissions(entry.mode),
    owner: entry.owner,
    group: entry.group,
    modifiedTime: entry.modifiedAt.toISOString(),
    symlinkTarget: isSymlink ? entry.linkTarget : undefined,
    isSymlink: isSymlink || undefined,
    metadata: metadataField(entry.metadata),
  };
}

export function changeInfo({ name, type, entry }: Change): object {
  return { name, type: `EVENT_TYPE_${type.toUpperCase()}`, entry: entry && entryInfo(entry) };
}
