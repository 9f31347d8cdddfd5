/** Docker follows a link that a COPY names, within the context, and keeps the links that are inside a folder. */
import { posix } from "node:path";
import { invalid } from "../../errors.ts";
import type { FileEntry, FileSet } from "../../file-set.ts";
import { entryPathOf, isGlob, matchesOf } from "../copy.ts";

const [MAX_LINKS, MAX_LINKED_FOLDERS, MAX_ALIASES] = [40, 100, 250_000];
/** Of the links' targets that are read, in all. */
const MAX_TARGET_MIB = 8;

/** One for each COPY, ADD or mount, whose sources share its limits. Call it within a `MatchingTime`. */
export class LinkFollower {
  #folders = 0;
  #aliases = 0;
  #characters = 0;

  /** The same files, with what each named link leads to in its place. */
  follow(files: FileSet, patterns: string[]): FileSet {
    const byPath = new Map(files.entries.map((entry) => [entry.path, entry]));
    const followed = new Map(byPath);
    const originals = new Map<FileEntry, FileEntry>();
    const paths = patterns.map(entryPathOf);
    const matches = matchesOf(files.entries, paths.filter(isGlob)).map(({ path }) => path);
    for (const named of new Set([...paths, ...matches])) {
      const real = this.#resolve(byPath, named);
      if (real === named) continue;
      followed.delete(named);
      const target = byPath.get(real);
      if (!target) continue;
      const isFolder = target.type === "directory";
      const inside = isFolder
        ? files.entries.filter(({ path }) => real === "." || path.startsWith(`${real}/`))
        : [];
      this.#folders += Number(isFolder);
      this.#aliases += 1 + inside.length;
      if (this.#folders > MAX_LINKED_FOLDERS || this.#aliases > MAX_ALIASES)
        throw invalid(
          `It names links to over ${MAX_LINKED_FOLDERS} folders or ${MAX_ALIASES} files. Name those themselves.`,
        );
      for (const entry of [target, ...inside]) {
        const alias = { ...entry, path: posix.join(named, posix.relative(`/${real}`, `/${entry.path}`)) };
        followed.set(alias.path, alias);
        originals.set(alias, entry);
      }
    }
    return { entries: [...followed.values()], read: (entry) => files.read(originals.get(entry) ?? entry) };
  }

  #resolve(byPath: Map<string, FileEntry>, path: string): string {
    const rest = path.split("/").toReversed();
    let [real, links] = ["", 0];
    for (let name = rest.pop(); name !== undefined; name = rest.pop()) {
      if (name === "..") real = real.slice(0, Math.max(0, real.lastIndexOf("/")));
      if (name === "" || name === "." || name === "..") continue;
      const next = real ? `${real}/${name}` : name;
      const entry = byPath.get(next);
      if (entry?.type !== "symlink") {
        real = next;
        continue;
      }
      if (++links > MAX_LINKS) throw invalid(`The links at "${path}" form a loop.`);
      if ((this.#characters += entry.content.length) > MAX_TARGET_MIB * 1024 ** 2)
        throw invalid(
          `The links that it names lead through over ${MAX_TARGET_MIB} MiB of paths. Copy their folder, which keeps them as links.`,
        );
      if (entry.content.startsWith("/")) real = "";
      for (const part of entry.content.split("/").toReversed()) rest.push(part);
    }
    return real || ".";
  }
}
