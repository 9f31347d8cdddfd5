/** Docker follows a link that a COPY names, within the context, and keeps the links that are inside a folder. */
import { posix } from "node:path";
import { invalid } from "../../errors.ts";
import type { FileEntry, FileSet } from "../../file-set.ts";
import { select } from "../copy.ts";

const [MAX_LINKS, MAX_LINKED_FOLDERS, MAX_ALIASES] = [40, 100, 250_000];

/** The same files, with what each named link leads to in its place. */
export function withLinksFollowed(files: FileSet, patterns: string[]): FileSet {
  const byPath = new Map(files.entries.map((entry) => [entry.path, entry]));
  const followed = new Map(byPath);
  const originals = new Map<FileEntry, FileEntry>();
  const paths = patterns.map((pattern) => posix.resolve("/", pattern).slice(1) || ".");
  const globs = paths.filter((path) => /[*?[]/.test(path));
  // With the root among them, globs that match nothing are left for the copy to refuse.
  const matches = globs.length > 0 ? namedBy(files, [".", ...globs]).map(({ path }) => path) : [];
  let folders = 0;
  for (const named of new Set([...paths, ...matches])) {
    const real = resolve(byPath, named);
    if (real === named) continue;
    followed.delete(named);
    const target = byPath.get(real);
    if (!target) continue;
    const isFolder = target.type === "directory";
    if ((folders += Number(isFolder)) > MAX_LINKED_FOLDERS || originals.size > MAX_ALIASES)
      throw invalid(
        `It names links to over ${MAX_LINKED_FOLDERS} folders or ${MAX_ALIASES} files. Name those themselves.`,
      );
    const inside = isFolder
      ? files.entries.filter(({ path }) => real === "." || path.startsWith(`${real}/`))
      : [];
    for (const entry of [target, ...inside]) {
      const alias = { ...entry, path: posix.join(named, posix.relative(`/${real}`, `/${entry.path}`)) };
      followed.set(alias.path, alias);
      originals.set(alias, entry);
    }
  }
  return { entries: [...followed.values()], read: (entry) => files.read(originals.get(entry) ?? entry) };
}

/** What the patterns match, in their order, without what is inside the folders among them. */
export function namedBy(files: FileSet, patterns: string[]): FileEntry[] {
  const flat = new Map(
    files.entries.map((entry): [FileEntry, FileEntry] => [{ ...entry, type: "file" }, entry]),
  );
  return select({ ...files, entries: [...flat.keys()] }, patterns).items.map(({ entry }) => flat.get(entry)!);
}

function resolve(byPath: Map<string, FileEntry>, path: string): string {
  const rest = path.split("/");
  let [real, links] = ["/", 0];
  while (rest.length > 0) {
    const next = posix.resolve(real, rest.shift()!);
    const entry = byPath.get(next.slice(1));
    if (entry?.type !== "symlink") {
      real = next;
      continue;
    }
    if (++links > MAX_LINKS) throw invalid(`The links at "${path}" form a loop.`);
    if (entry.content.startsWith("/")) real = "/";
    rest.unshift(...entry.content.split("/"));
  }
  return real.slice(1) || ".";
}
