/** Copying files into a stage, by the rules of a Dockerfile's COPY. The host only names paths: the sandbox resolves them. */
import { createHash } from "node:crypto";
import { posix } from "node:path";
import { pipeline } from "node:stream/promises";
import picomatch from "picomatch";
import { pack } from "tar-stream";
import { invalid } from "../errors.ts";
import type { FileEntry, FileSet } from "../file-set.ts";
import { BUSYBOX, script } from "../templates/toolbox.ts";
import type { Workbench } from "../templates/workbench.ts";
import { MatchingTime } from "./matching-time.ts";

const MAX_ITEMS = 500_000;
const GLOB = { dot: true, noglobstar: true, nonegate: true, nobrace: true, noextglob: true, posix: true };
/** Each comes after a letter: `l` if it is a link to a folder, or else `d`. */
const LIST_FOLDERS =
  'for path; do [ -d "$path" ] || continue; [ -L "$path" ] && kind=l || kind=d; printf "$kind%s\\0" "$path"; done';

export interface Ids {
  uid: number;
  gid: number;
}

export interface Selection {
  /** Each with its path beneath the destination. */
  items: { path: string; entry: FileEntry }[];
  /** Then the destination may be its new name. */
  isOneFile: boolean;
}

export interface Placing {
  /** Absolute. A final slash means a folder. */
  destination: string;
  /** Absent means that each file keeps its own, and root gets new folders. */
  owner?: Ids | undefined;
  mode?: number | undefined;
  /** Which of those two also go to the folders beneath the destination that are there already. */
  imposes?: { owner: boolean; mode: boolean } | undefined;
}

/** A folder stands for what is in it. A pattern that matches nothing is refused, unless it is a glob and another does. */
export function select({ entries }: FileSet, patterns: string[], time = new MatchingTime()): Selection {
  return time.spend(() => itemsOf(entries, patterns));
}

/** In the patterns' order, without what is inside the folders among them. Call it within a `MatchingTime`. */
export function matchesOf(entries: FileEntry[], patterns: string[]): FileEntry[] {
  const byPath = new Map(entries.map((entry) => [entry.path, entry]));
  return patterns.flatMap((text) => {
    const pattern = entryPathOf(text);
    const exact = byPath.get(pattern);
    if (exact) return [exact];
    if (!isGlob(pattern)) throw nothingAt([text]);
    const isMatch = picomatch(pattern, GLOB);
    return entries.filter(({ path }) => path !== "." && isMatch(path));
  });
}

export function entryPathOf(source: string): string {
  return posix.resolve("/", source).slice(1) || ".";
}

export function isGlob(pattern: string): boolean {
  return /[*?[]/.test(pattern);
}

function itemsOf(entries: FileEntry[], patterns: string[]): Selection {
  const matches = matchesOf(entries, patterns);
  if (matches.length === 0) throw nothingAt(patterns);
  const items = matches.flatMap((match) => {
    if (match.type !== "directory") return [{ path: posix.basename(match.path), entry: match }];
    const prefix = match.path === "." ? "" : `${match.path}/`;
    return entries
      .filter(({ path }) => path !== "." && path.startsWith(prefix))
      .map((entry) => ({ path: entry.path.slice(prefix.length), entry }));
  });
  if (items.length > MAX_ITEMS) throw invalid(`Its patterns match over ${MAX_ITEMS} files. Name each once.`);
  return { items, isOneFile: matches.length === 1 && matches[0]!.type !== "directory" };
}

/** Times do not count, so that a fresh checkout of the same files finds its steps cached. */
export function fingerprint({ items, isOneFile }: Selection, { owner }: Pick<Placing, "owner">): string {
  const hash = createHash("sha256").update(String(isOneFile));
  for (const { path, entry } of items)
    hash.update(
      JSON.stringify([path, entry.type, entry.mode, entry.content, owner ?? [entry.uid, entry.gid]]),
    );
  return hash.digest("hex");
}

/** Folders that are there already keep their owners and modes, but for what `placing` imposes. */
export async function place(
  bench: Workbench,
  files: FileSet,
  selection: Selection,
  placing: Placing,
): Promise<void> {
  const { destination, owner = { uid: 0, gid: 0 } } = placing;
  const folders = selection.items.flatMap(({ path, entry }) =>
    entry.type === "directory" ? [posix.join(destination, path)] : [],
  );
  const answer = await bench.ask({
    argv: [BUSYBOX, "xargs", "-0", BUSYBOX, "sh", "-c", LIST_FOLDERS, "sh"],
    input: [Buffer.from([destination, ...folders].join("\0"))],
  });
  const existing = new Map(answer.split("\0").map((line) => [line.slice(1), line[0]]));
  await impose(bench, folders, existing, placing);
  const isRenamed = selection.isOneFile && !destination.endsWith("/") && !existing.has(destination);
  const folder = isRenamed ? posix.dirname(destination) : destination;
  const items = isRenamed
    ? [{ ...selection.items[0]!, path: posix.basename(destination) }]
    : selection.items.filter(
        ({ path, entry }) => entry.type !== "directory" || !existing.has(posix.join(destination, path)),
      );
  await bench.run({ argv: script("make-folder", folder, `${owner.uid}:${owner.gid}`) });
  if (items.length === 0) return;
  await bench.run({
    argv: [BUSYBOX, "tar", "-x", "--numeric-owner", "-C", folder],
    input: tarOf(files, items, placing),
  });
  for (const [ids, paths] of linksByOwner(items, placing))
    await bench.run({
      argv: [BUSYBOX, "xargs", "-0", BUSYBOX, "chown", "-h", ids],
      cwd: folder,
      input: [Buffer.from(paths.join("\0"))],
    });
}

/** Before any file arrives, so that what was a folder or a link still is. */
async function impose(
  bench: Workbench,
  folders: string[],
  existing: Map<string, string | undefined>,
  { destination, owner, mode, imposes }: Placing,
): Promise<void> {
  const commands = [
    imposes?.owner && owner && ["chown", "-h", `${owner.uid}:${owner.gid}`],
    imposes?.mode && mode !== undefined && ["chmod", mode.toString(8)],
  ].filter((command) => Array.isArray(command));
  if (commands.length === 0) return;
  // A folder is listed before those in it, so nothing is reached through a link.
  const top = posix.resolve(destination);
  const reached = new Set([top]);
  for (const path of folders)
    if (existing.get(path) === "d" && reached.has(posix.dirname(path))) reached.add(path);
  reached.delete(top);
  for (const command of reached.size > 0 ? commands : [])
    await bench.run({
      argv: [BUSYBOX, "xargs", "-0", BUSYBOX, ...command],
      input: [Buffer.from([...reached].join("\0"))],
    });
}

/** BusyBox's tar leaves every link to root. */
function linksByOwner(items: Selection["items"], { owner }: Placing): Map<string, string[]> {
  const links = new Map<string, string[]>();
  for (const { path, entry } of items) {
    const { uid, gid } = owner ?? entry;
    if (entry.type !== "symlink" || uid + gid === 0) continue;
    const paths = links.get(`${uid}:${gid}`) ?? [];
    paths.push(`./${path}`);
    links.set(`${uid}:${gid}`, paths);
  }
  return links;
}

function tarOf(files: FileSet, items: Selection["items"], { owner, mode }: Placing): AsyncIterable<Buffer> {
  const tar = pack();
  const fill = async (): Promise<void> => {
    for (const { path, entry } of items) {
      const { type, size, uid, gid } = entry;
      const header = {
        name: path,
        type,
        size,
        uid,
        gid,
        ...owner,
        mode: mode ?? entry.mode,
        mtime: new Date(entry.mtimeMs),
      };
      if (type === "file") await pipeline(files.read(entry), tar.entry(header));
      else tar.entry({ ...header, linkname: type === "symlink" ? entry.content : undefined }, "");
    }
    tar.finalize();
  };
  fill().catch((error: unknown) => tar.destroy(error as Error));
  return gathered(tar as AsyncIterable<Buffer>);
}

/** Each piece costs a round trip to the sandbox, and a tar of small files comes in pieces of 512 bytes. */
async function* gathered(pieces: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const held: Buffer[] = [];
  let size = 0;
  for await (const piece of pieces) {
    held.push(piece);
    if ((size += piece.length) < 256 * 1024) continue;
    size = 0;
    yield Buffer.concat(held.splice(0));
  }
  yield Buffer.concat(held);
}

function nothingAt(patterns: string[]): Error {
  return invalid(
    `There is nothing to copy at ${patterns.map((text) => `"${text}"`).join(" or ")}. Check the path, and that no ignore rule leaves it out.`,
  );
}
