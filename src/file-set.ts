/** The files of an archive, to be read in any order. */

export interface FileEntry {
  /** Relative and normal, with no final slash. The root is `.`. */
  path: string;
  type: "file" | "directory" | "symlink";
  mode: number;
  uid: number;
  gid: number;
  mtimeMs: number;
  size: number;
  /** A link's target, or the SHA-256 of a file. */
  content: string;
}

export interface FileSet {
  /** No two have the same path. */
  entries: FileEntry[];
  /** Takes one of `entries` that is a file. */
  read(entry: FileEntry): AsyncIterable<Buffer>;
}
