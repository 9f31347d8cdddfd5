/** Small OCI images, made in this process. */
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { type Header, pack } from "tar-stream";
import { sha256 } from "./data.ts";
import { TEST_IMAGES } from "./server.ts";

export const ARCHITECTURE = process.arch === "x64" ? "amd64" : process.arch;

/** A file's content, or its header. A path that ends in "/" is a folder, and a `linkname` makes a symbolic link. */
export type Entry = string | Buffer | (Partial<Header> & { content?: string | Buffer });
/** By path, in the order of the tar. The list is for a path that comes twice. */
export type Entries = Record<string, Entry> | [path: string, entry: Entry][];
export type Compression = "gzip" | "zstd" | "none";

export interface Blob {
  mediaType: string;
  digest: string;
  bytes: Buffer;
}

export interface TestLayer extends Blob {
  diffId: string;
}

export interface TestImage {
  manifest: Blob;
  config: Blob;
  layers: TestLayer[];
}

export interface ImageOptions {
  /** As in the image's configuration: `Env`, `User`, `WorkingDir`, `Entrypoint` and `Cmd`. */
  config?: Record<string, unknown>;
  architecture?: string;
  /** Docker's media types, in place of OCI's. */
  isDocker?: boolean;
}

export function blobOf(mediaType: string, content: Buffer | object): Blob {
  const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
  return { mediaType, digest: `sha256:${sha256(bytes)}`, bytes };
}

export function descriptorOf({ mediaType, digest, bytes }: Blob) {
  return { mediaType, digest, size: bytes.length };
}

/** The same entries always give the same bytes. A file that starts with `#!` or is a program can be run. */
export function tarOf(entries: Entries): Promise<Buffer> {
  const tar = pack();
  for (const [name, entry] of Array.isArray(entries) ? entries : Object.entries(entries)) {
    const { content = "", ...header } =
      typeof entry === "string" || Buffer.isBuffer(entry) ? { content: entry } : entry;
    const bytes = Buffer.from(content);
    const type = name.endsWith("/") ? "directory" : "linkname" in header ? "symlink" : "file";
    const isProgram = /^(2321|7f454c46)/.test(bytes.toString("hex", 0, 4));
    const mode = type !== "file" || isProgram ? 0o755 : 0o644;
    tar.entry({ name, type, mode, mtime: new Date(1e12), ...header }, bytes);
  }
  tar.finalize();
  return buffer(tar as AsyncIterable<Buffer>);
}

export async function layerOf(
  entries: Entries | Buffer,
  compression: Compression = "gzip",
): Promise<TestLayer> {
  const tar = Buffer.isBuffer(entries) ? entries : await tarOf(entries);
  const bytes = {
    gzip: () => gzipSync(tar, { level: 1 }),
    zstd: () => execFileSync("zstd", ["-1"], { input: tar, maxBuffer: Infinity }),
    none: () => tar,
  }[compression]();
  const suffix = compression === "none" ? "" : `+${compression}`;
  return {
    ...blobOf(`application/vnd.oci.image.layer.v1.tar${suffix}`, bytes),
    diffId: `sha256:${sha256(tar)}`,
  };
}

/** Layers are lowest first. */
export async function imageOf(
  given: (TestLayer | Entries)[],
  { config: settings = {}, architecture = ARCHITECTURE, isDocker = false }: ImageOptions = {},
): Promise<TestImage> {
  const [manifestType, configType, layerType] = isDocker
    ? [
        "application/vnd.docker.distribution.manifest.v2+json",
        "application/vnd.docker.container.image.v1+json",
        "application/vnd.docker.image.rootfs.diff.tar.gzip",
      ]
    : ["application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.config.v1+json"];
  const layers: TestLayer[] = [];
  for (const each of given) {
    const layer = "diffId" in each ? (each as TestLayer) : await layerOf(each);
    layers.push({ ...layer, mediaType: layerType ?? layer.mediaType });
  }
  const rootfs = { type: "layers", diff_ids: layers.map(({ diffId }) => diffId) };
  const config = blobOf(configType!, { architecture, os: "linux", config: settings, rootfs });
  const manifest = blobOf(manifestType!, {
    schemaVersion: 2,
    mediaType: manifestType,
    config: descriptorOf(config),
    layers: layers.map(descriptorOf),
  });
  return { manifest, config, layers };
}

/** Each image comes with its platform, as in `linux/arm64/v8`. */
export function indexOf(
  images: [platform: string, image: TestImage][],
  mediaType = "application/vnd.oci.image.index.v1+json",
): Blob {
  const manifests = images.map(([platform, { manifest }]) => {
    const [os, architecture, variant] = platform.split("/");
    return { ...descriptorOf(manifest), platform: { os, architecture, variant } };
  });
  return blobOf(mediaType, { schemaVersion: 2, mediaType, manifests });
}

/** The `base` template's static busybox, with a link for each of its programs. It takes 2 MB. */
export function busyboxEntries(folder = "bin"): Record<string, Entry> {
  const unpacked = join(TEST_IMAGES, "unpacked");
  const program = readdirSync(unpacked)
    .map((layer) => join(unpacked, layer, "usr/bin/busybox"))
    .find((path) => existsSync(path))!;
  const applets = execFileSync(program, ["--list"], { encoding: "utf8" }).trim().split("\n");
  return {
    ...Object.fromEntries(applets.map((name) => [`${folder}/${name}`, { linkname: `/${folder}/busybox` }])),
    [`${folder}/busybox`]: readFileSync(program),
  };
}

/** One of this host's programs and the libraries that it needs, each where the host has it. */
export function programEntries(program: string, path = program): Record<string, Entry> {
  const libraries = execFileSync("ldd", [program], { encoding: "utf8" }).match(/\/\S+/g) ?? [];
  return {
    ...Object.fromEntries(libraries.map((library) => [library.slice(1), readFileSync(library)])),
    [path.replace(/^\//, "")]: readFileSync(program),
  };
}
