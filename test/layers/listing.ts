/** Describes trees as a program inside a sandbox sees them. */
import type { Sandbox } from "e2b";
import { python, sh } from "../support/shell.ts";

export interface Entry {
  /** In octal, with the type. */
  mode: string;
  owner: string;
  /** A file's size and hash, or a link's target. */
  content?: string;
  attributes: Record<string, string>;
  modifiedNs: string;
  /** The first of the names that this file has. */
  firstName: string;
}

/** By path, in which bytes that are not UTF-8 appear as lone surrogates. It leaves out sockets. */
export type Listing = Record<string, Entry>;

const LISTER = `
import hashlib, json, os, stat

def walk(path):
    status = os.lstat(path)
    yield path, status
    for name in sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else []:
        yield from walk(path + "/" + name)

def entries():
    return [entry for root in ROOTS if os.path.lexists(root) for entry in walk(root)]

def content(path, status):
    if stat.S_ISLNK(status.st_mode): return os.readlink(path)
    if not stat.S_ISREG(status.st_mode): return None
    with open(path, "rb") as file: return f"{status.st_size} {hashlib.sha1(file.read()).hexdigest()}"

def listing():
    first_names = {}
    return {path: {
        "mode": oct(status.st_mode),
        "owner": f"{status.st_uid}:{status.st_gid}",
        "content": content(path, status),
        "attributes": {name: os.getxattr(path, name, follow_symlinks=False).hex()
                       for name in sorted(os.listxattr(path, follow_symlinks=False))},
        "modifiedNs": str(status.st_mtime_ns),
        "firstName": path if stat.S_ISDIR(status.st_mode) else first_names.setdefault((status.st_dev, status.st_ino), path),
    } for path, status in entries() if not stat.S_ISSOCK(status.st_mode)}
`;

/** `first` is Python that runs before, as root, and may use `ROOTS` and `entries()`. */
export async function listingOf(sandbox: Sandbox, roots: string[], first = ""): Promise<Listing> {
  const program = `ROOTS = ${JSON.stringify(roots)}\n${LISTER}\n${first}\nprint(json.dumps(listing()))`;
  return JSON.parse(await sh(sandbox, python(program), { user: "root" }));
}

const essenceOf = ({ mode, owner, content, attributes }: Entry) =>
  JSON.stringify([mode, owner, content, attributes]);

/** What `diff` should say, sorted. Of a folder that has gone, it names only the folder. */
export function differences(then: Listing, now: Listing): string[] {
  const hasParent = (path: string) => {
    const parent = path.slice(0, path.lastIndexOf("/"));
    return !then[parent] || now[parent]?.mode.startsWith("0o4");
  };
  return Object.keys({ ...then, ...now })
    .flatMap((path) => {
      if (!then[path]) return [`added ${path}`];
      if (!now[path]) return hasParent(path) ? [`deleted ${path}`] : [];
      return essenceOf(then[path]) === essenceOf(now[path]) ? [] : [`modified ${path}`];
    })
    .toSorted();
}
