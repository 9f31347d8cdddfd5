/** Writes a sandbox's files on this machine: only at or under one path, and never through a link. */
import { randomUUID } from "node:crypto";
import {
  chmodSync,
  createWriteStream,
  lstatSync,
  mkdirSync,
  renameSync,
  rmSync,
  symlinkSync,
  utimesSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import pLimit from "p-limit";
import { invalid } from "../../errors.ts";
import { printable } from "../../printable.ts";
import { isUnfitForWindows } from "../windows-names.ts";
import type { Item, Read } from "./places.ts";

const FILES_AT_ONCE = 16;

export function checkName(name: string, platform: NodeJS.Platform = process.platform): void {
  if (platform === "win32" && isUnfitForWindows(name))
    throw invalid(
      `Windows cannot have a file named "${printable(name)}". Rename it, or copy to "-" for a tar.`,
    );
}

/** `root`'s own folder must be there. Folders that are there already keep their modes. */
export async function land(root: string, items: Item[], read: Read): Promise<void> {
  for (const { names } of items) if (names.length > 0) checkName(names.at(-1)!);
  const ofType = (wanted: Item["type"]): Item[] => items.filter(({ type }) => type === wanted);
  const drafts = new Set<string>();
  const removeDrafts = (): void => drafts.forEach((draft) => rmSync(draft, { force: true }));

  /** Each step on the way must be a real folder, which two names that differ only in case could undo. */
  function pathOf({ names }: Item): string {
    let path = root;
    for (const name of names) {
      if (!lstatSync(path).isDirectory()) throw inTheWay(path, "a folder");
      path = join(path, name);
    }
    return path;
  }

  /** A rename replaces a link that is there, where a write would follow it. It also leaves no half of a file. */
  async function replace(item: Item, make: (draft: string) => Promise<void> | void): Promise<void> {
    const path = pathOf(item);
    const there = lstatSync(path, { throwIfNoEntry: false });
    if (there && !there.isFile() && !there.isSymbolicLink()) throw inTheWay(path, "a file");
    const draft = join(dirname(path), `.glovebox-${randomUUID()}`);
    drafts.add(draft);
    await make(draft);
    renameSync(draft, path);
    drafts.delete(draft);
  }

  const made = ofType("directory").filter((folder) => {
    const path = pathOf(folder);
    const there = lstatSync(path, { throwIfNoEntry: false });
    if (there && !there.isDirectory()) throw inTheWay(path, "a folder");
    if (!there) mkdirSync(path, { mode: 0o700 | folder.mode });
    return !there;
  });
  const limit = pLimit(FILES_AT_ONCE);
  const write = (file: Item): Promise<void> =>
    replace(file, async (draft) => {
      await pipeline(read(file), createWriteStream(draft, { flags: "wx", mode: file.mode }));
      utimesSync(draft, file.mtime, file.mtime);
    });
  process.on("exit", removeDrafts);
  await Promise.all(ofType("file").map((file) => limit(write, file))).finally(() => limit.clearQueue());
  // Last, so that no write is under way when a link appears.
  for (const link of ofType("symlink")) await replace(link, (draft) => symlinkSync(link.linkname!, draft));
  for (const folder of made.toReversed()) {
    const path = pathOf(folder);
    utimesSync(path, folder.mtime, folder.mtime);
    chmodSync(path, lstatSync(path).mode & (0o7000 | folder.mode));
  }
}

function inTheWay(path: string, wanted: string): Error {
  const found = lstatSync(path).isSymbolicLink() ? "a link, which is never followed" : "something else";
  return invalid(
    `${printable(path)} is ${wanted} in the sandbox, and here it is ${found}. Move it, or copy elsewhere.`,
  );
}
