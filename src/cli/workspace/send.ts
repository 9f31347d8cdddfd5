/** Brings the copy up to date with the folder, and leaves in it what the command changed and the user has not applied. */
import { type Entry as Header, tarOf } from "../hashed-files.ts";
import { formatBytes } from "../terminal.ts";
import { barOf } from "../transfer-bar.ts";
import { Budget, COPY, type Copy, listOf, LISTS, ROOT, SCRATCH } from "./copy.ts";
import { sendHistory } from "./history.ts";
import { listCopy } from "./listing.ts";
import type { Scan } from "./scan.ts";
import type { Store, Workspace } from "./store.ts";
import { changesBetween, type Entry, isSame, parentsOf, put, type Tree } from "./tree.ts";

const BAR_WIDTH = 20;
const TAR_BLOCK_BYTES = 512;

/** Files get the sandbox's time, so that what was built there from older ones is built again. */
const PREPARE = `for tool in find xargs tar gzip sha256sum readlink; do
  command -v $tool >/dev/null || { echo "its template has no $tool" >&2; exit 1; }
done
id -u; id -g; date +%s`;

/** Nothing is unpacked over an old entry, which could be a link. */
const UNPACK = `mkdir -p ${COPY}; chown "$1" ${COPY}; cd ${COPY}
xargs -0 -r rm -rf <${LISTS}/replaced
tar -xpf ${SCRATCH}.tar
rm -f ${SCRATCH}.tar`;

export type Report = (status: string) => void;

/** Resolves to the record as it is then. */
export async function sendFolder(
  copy: Copy,
  store: Store,
  last: Workspace,
  scan: Scan,
  report: Report,
): Promise<Workspace> {
  const isReset = last.stale.includes("");
  const rules = { ignored: scan.ignored, hooks: scan.hooks };
  const [uid, gid, seconds = 0] = (await copy.run("make a copy", copy.user, PREPARE)).split("\n").map(Number);
  const stamp = { uid, gid, mtime: new Date(seconds * 1000) };
  // With the folder's own paths known, a file that is tracked though ignored is listed.
  const { tree: inCopy } = await listCopy(copy, { ...last, ...rules, base: [...scan.tree, ...last.base] });
  const { base, wanted } = merge(isReset ? inCopy : withStale(last, inCopy), scan.tree, inCopy);
  const changes = changesBetween(inCopy, wanted);

  // If this is cut short, half a file must not pass for the command's work.
  const stale = isReset ? [""] : [...new Set([...last.stale, ...changes.map(({ path }) => path)])];
  store.write({ ...last, stale });
  const replaced = changes
    .filter(({ before, after }) => before ?? after?.type !== "folder")
    .map(({ path }) => path);
  const added = changes.filter(({ after }) => after).map(({ path }) => path);
  const headers = [...new Set(added.flatMap((path) => [...parentsOf(path), path]))].map((path) => ({
    ...headerOf(path, wanted.get(path)!),
    ...stamp,
  }));
  const total = headers.reduce((sum, { size }) => sum + size + TAR_BLOCK_BYTES, TAR_BLOCK_BYTES);
  const meter = new Budget(Infinity, "", (sent) => {
    const done = process.stderr.isTTY ? barOf(sent / total, BAR_WIDTH) : `${formatBytes(sent)} of`;
    report(`Copying the folder: ${done} ${formatBytes(total)}`);
  });
  await copy.upload(`${LISTS}/replaced`, listOf(isReset ? [".git", ...replaced] : replaced), ROOT);
  await copy.upload(`${SCRATCH}.tar`, meter.metered(tarOf(last.folder, headers)), ROOT);
  await copy.run("unpack the folder", ROOT, UNPACK, [`${uid}:${gid}`]);

  const known = isReset ? undefined : last.history;
  const history = scan.hasHistory ? await sendHistory(copy, last.folder, known, report) : undefined;
  return { ...last, ...rules, base: [...base], stale: [], history };
}

/** Stale paths count as unchanged in the copy. */
export function withStale({ base, stale }: Workspace, inCopy: Tree): Tree {
  const tree = new Map(base);
  for (const path of stale) put(tree, path, inCopy.get(path));
  return tree;
}

/** `wanted` is what the copy is to hold. Where both sides changed a path, the copy's stays, and is a conflict later. */
function merge(last: Tree, inFolder: Tree, inCopy: Tree): { base: Tree; wanted: Tree } {
  const pending = changesBetween(last, inCopy).filter(
    ({ path, after }) => !isSame(after, inFolder.get(path)),
  );
  const [base, wanted] = [new Map(inFolder), new Map(inFolder)];
  const keep = (path: string): void => {
    put(base, path, last.get(path));
    put(wanted, path, inCopy.get(path));
  };
  for (const { path, after } of pending) {
    keep(path);
    if (after) for (const parent of parentsOf(path)) if (wanted.get(parent)?.type !== "folder") keep(parent);
  }
  // The user has added to a folder that the command removed or replaced.
  for (const path of [...wanted.keys()].toSorted()) {
    const parent = parentsOf(path).at(-1);
    if (parent !== undefined && parent !== ".git/hooks" && wanted.get(parent)?.type !== "folder") keep(path);
  }
  return { base, wanted };
}

function headerOf(name: string, entry: Entry): Omit<Header, "mtime"> {
  const common = { name, size: 0 };
  if (entry.type === "link") return { ...common, type: "symlink", mode: 0o777, content: entry.target };
  if (entry.type === "folder") return { ...common, type: "directory", mode: entry.mode | 0o700, content: "" };
  return { ...common, type: "file", mode: entry.mode, size: entry.size, content: entry.sha256 };
}
