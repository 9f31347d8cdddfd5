/** Images in files: an OCI layout, or what `docker save` writes. Newer versions of Docker write both at once. */
import { posix } from "node:path";
import { z } from "zod";
import { GloveboxError, invalid } from "../errors.ts";
import type { FileEntry, FileSet } from "../file-set.ts";
import { DOCKER_HUB } from "../registry-hosts.ts";
import { verify } from "./digests.ts";
import { type Descriptor, Manifest, parseDocument, readDocument } from "./documents.ts";
import type { OciImage } from "./image.ts";
import { assemble, type BlobSource, imageAmong, type StoredLayer } from "./manifests.ts";
import { parseReference } from "./reference.ts";

const [LAYOUT_INDEX, SAVE_INDEX] = ["index.json", "manifest.json"];
const NAME_ANNOTATIONS = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
const MAX_LINKS = 16;
const MAX_NAMED = 20;

const Saved = z.array(
  z.object({
    Config: z.string(),
    RepoTags: z.array(z.string()).nullish(),
    Layers: z.array(z.string()).nullish(),
  }),
);

interface Listed {
  /** The first is the fullest. */
  names: string[];
  digest: string;
}

/** `name` is needed only if there are several images. */
export async function readArchive(files: FileSet, name: string | undefined): Promise<OciImage> {
  const archive = new Archive(files);
  if (archive.has(LAYOUT_INDEX)) {
    const { manifests } = parseDocument(LAYOUT_INDEX, Manifest, await archive.read(LAYOUT_INDEX));
    if (manifests?.length) return readLayout(archive, manifests, name);
  }
  if (archive.has(SAVE_INDEX)) return readSaved(archive, name);
  throw invalid(
    `The archive lists no image in ${LAYOUT_INDEX} or ${SAVE_INDEX}. Give an OCI layout or the output of "docker save", which "docker export" is not.`,
  );
}

function readLayout(archive: Archive, entries: Descriptor[], name: string | undefined): Promise<OciImage> {
  const pathOf = (digest: string): string => `blobs/${digest.replace(":", "/")}`;
  const source: BlobSource = {
    async document(_kind, digest, check) {
      const bytes = await archive.read(pathOf(digest));
      check(bytes);
      return bytes;
    },
    layer: ({ digest, size }) => ({ ...archive.layer(pathOf(digest)), digest, size }),
  };
  const listed = entries.map((entry) => ({
    ...entry,
    names: NAME_ANNOTATIONS.flatMap((key) => entry.annotations?.[key] ?? []),
  }));
  // Entries that differ only in their platform are one image.
  const identify = ({ platform, names, digest }: Descriptor & Listed): string =>
    platform ? (names[0] ?? "") : digest;
  return imageAmong(choose(listed, name, identify), source);
}

async function readSaved(archive: Archive, name: string | undefined): Promise<OciImage> {
  const listed = parseDocument(SAVE_INDEX, Saved, await archive.read(SAVE_INDEX)).map((image) => ({
    ...image,
    names: image.RepoTags ?? [],
    digest: `sha256:${archive.find(image.Config).content}`,
  }));
  const { Config, Layers, digest } = choose(listed, name, (image) => image.digest)[0]!;
  const configuration = await archive.read(Config);
  // Only its file's name says what it should be.
  const claimed = /([0-9a-f]{64})(\.json)?$/.exec(Config)?.[1];
  if (claimed) verify("The image's configuration", configuration, { digest: `sha256:${claimed}` });
  return assemble(
    digest,
    configuration,
    (Layers ?? []).map((path) => archive.layer(path)),
  );
}

/** Returns the entries of one image. */
function choose<Entry extends Listed>(
  entries: Entry[],
  name: string | undefined,
  identify: (entry: Entry) => string,
): Entry[] {
  const wanted = name && fullName(name);
  const chosen = entries.filter(
    ({ names, digest }) => !name || digest === name || names.some((each) => fullName(each) === wanted),
  );
  if (new Set(chosen.map(identify)).size === 1 || new Set(chosen.map(({ digest }) => digest)).size === 1)
    return chosen;
  const known = [...new Set(entries.map(({ names, digest }) => names[0]?.slice(0, 300) ?? digest))];
  const list = `It has: ${known.slice(0, MAX_NAMED).join(", ") || "none"}.`;
  if (chosen.length > 0)
    throw invalid(`The archive has several images, so name the one that you want. ${list}`);
  throw new GloveboxError("not_found", `The archive has no image${name ? ` named "${name}"` : ""}. ${list}`);
}

/** A layout's names need not be references. */
function fullName(name: string): string {
  try {
    return parseReference(name, DOCKER_HUB).text;
  } catch {
    return name;
  }
}

class Archive {
  readonly #files: FileSet;
  readonly #entries: Map<string, FileEntry>;
  /** A tar of a layout often has the layout's own folder on top. */
  readonly #root: string;

  constructor(files: FileSet) {
    this.#files = files;
    this.#entries = new Map(files.entries.map((entry) => [entry.path, entry]));
    const top = files.entries.filter(
      ({ path }) => !path.includes("/") && path !== "." && !path.startsWith("._"),
    );
    this.#root = top.length === 1 ? top[0]!.path : ".";
  }

  has(path: string): boolean {
    return this.#entries.has(posix.join(this.#root, path));
  }

  /** Links are followed among the archive's entries alone. Docker writes one for a layer that comes twice. */
  find(path: string): FileEntry {
    let entry = this.#entries.get(posix.join(this.#root, path));
    for (let links = 0; entry?.type === "symlink" && links < MAX_LINKS; links++)
      entry = this.#entries.get(posix.join(posix.dirname(entry.path), entry.content));
    if (entry?.type === "file") return entry;
    throw invalid(`The archive lacks the file ${JSON.stringify(path.slice(0, 200))}, which its image needs.`);
  }

  read(path: string): Promise<Buffer> {
    return readDocument(`The archive's ${path.slice(0, 200)}`, this.#files.read(this.find(path)));
  }

  layer(path: string): StoredLayer {
    const entry = this.find(path);
    return { size: entry.size, read: () => this.#files.read(entry) };
  }
}
