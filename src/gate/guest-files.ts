/**
 * The files that point a sandbox at the gate, as a read-only layer on top of its image.
 * A layer costs a sandbox one mount, and stays out of what the sandbox itself has written.
 */
import { hash } from "node:crypto";
import { existsSync, type Stats } from "node:fs";
import {
  chmod,
  chown,
  lstat,
  mkdir,
  mkdtemp,
  readFile,
  realpath,
  rename,
  rm,
  utimes,
  writeFile,
} from "node:fs/promises";
import { dirname, join } from "node:path";
import { rootCertificates } from "node:tls";
import type { Image } from "../images/image.ts";
import type { Mirrors } from "../options.ts";

/** `native/spawner/network.h` has the same address. */
const RESOLVER = "127.0.0.53";

const BUNDLE = "/etc/ssl/certs/ca-certificates.crt";
/** `update-ca-certificates` rebuilds the bundle from this folder, and wants one certificate in each file. */
const LOCAL_AUTHORITIES = "/usr/local/share/ca-certificates";
const OWN_AUTHORITIES = "/etc/glovebox/authorities.pem";
const NPM_SETTINGS = "/etc/glovebox/npmrc";
const APT_SOURCES = ["/etc/apt/sources.list", "/etc/apt/sources.list.d/debian.sources"];
const DEBIAN_URL = /https?:\/\/(?:deb|security)\.debian\.org\/debian(-security)?\/?(?=\s|$)/g;
const MAX_READ_BYTES = 4 * 1024 * 1024;
/** `templates/toolbox/pack` knows Glovebox's own files by this time. */
const ADDED_AT = 1_000_000_007;

export class GuestFiles {
  readonly environment: Record<string, string>;
  readonly #folder: string;
  readonly #certificates: string[];
  readonly #mirrors: Mirrors;
  /** By the folders that they lie on. */
  readonly #layers = new Map<string, { ownerId: string | undefined; folder: Promise<string> }>();

  constructor(folder: string, certificates: string[], mirrors: Mirrors) {
    this.#folder = folder;
    this.#certificates = certificates;
    this.#mirrors = mirrors;
    const { npm, pip } = mirrors;
    this.environment = {
      // For programs that bring their own list of authorities: httpx and uv, requests and pip, Node, and gRPC.
      SSL_CERT_FILE: BUNDLE,
      REQUESTS_CA_BUNDLE: BUNDLE,
      NODE_EXTRA_CA_CERTS: OWN_AUTHORITIES,
      GRPC_DEFAULT_SSL_ROOTS_FILE_PATH: BUNDLE,
      ...(npm && { NPM_CONFIG_GLOBALCONFIG: NPM_SETTINGS, COREPACK_NPM_REGISTRY: npm.replace(/\/+$/, "") }),
      ...(pip && { UV_DEFAULT_INDEX: pip }),
    };
  }

  async addTo({ changeFolders = [], ...image }: Image): Promise<Image> {
    const key = image.layerFolders.join();
    let layer = this.#layers.get(key);
    if (!layer) {
      layer = { ownerId: image.ownerId, folder: this.#makeLayer(image) };
      this.#layers.set(key, layer);
      layer.folder.catch(() => this.#layers.delete(key));
    }
    return { ...image, layerFolders: [...image.layerFolders, await layer.folder, ...changeFolders] };
  }

  async forget(ownerId: string): Promise<void> {
    for (const [key, layer] of this.#layers) if (layer.ownerId === ownerId) this.#layers.delete(key);
    await rm(join(this.#folder, ownerId), { recursive: true, force: true });
  }

  async #contents(image: Image): Promise<Record<string, string>> {
    const { apt, "apt-security": security, npm, pip } = this.#mirrors;
    const roots = (await readFromImage(image, BUNDLE)) ?? rootCertificates.join("\n");
    const files: Record<string, string> = {
      "/etc/resolv.conf": `nameserver ${RESOLVER}\n`,
      [BUNDLE]: `${roots.trimEnd()}\n${this.#certificates.join("")}`,
      [OWN_AUTHORITIES]: this.#certificates.join(""),
    };
    for (const [index, certificate] of this.#certificates.entries())
      files[`${LOCAL_AUTHORITIES}/glovebox-${index}.crt`] = certificate;
    // sudo drops the variable, and Debian's npm then reads the second file.
    if (npm) files[NPM_SETTINGS] = files["/etc/npmrc"] = `registry=${npm}\n`;
    if (pip) {
      const { protocol, host } = new URL(pip);
      files["/etc/pip.conf"] =
        `[global]\nindex-url = ${pip}\n${protocol === "http:" ? `trusted-host = ${host}\n` : ""}`;
    }
    for (const path of apt || security ? APT_SOURCES : []) {
      const sources = await readFromImage(image, path);
      if (sources)
        files[path] = sources.replace(DEBIAN_URL, (url, isSecurity) => (isSecurity ? security : apt) ?? url);
    }
    return files;
  }

  /** Named by its contents, since running sandboxes keep the layer of the settings that they started with. */
  async #makeLayer(image: Image): Promise<string> {
    const files = await this.#contents(image);
    const folder = join(this.#folder, image.ownerId ?? "");
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const layer = join(await realpath(folder), hash("sha256", JSON.stringify([image.layerFolders, files])));
    if (existsSync(layer)) return layer;
    const draft = await mkdtemp(`${layer}.`);
    await chmod(draft, 0o755);
    for (const [path, content] of Object.entries(files)) {
      await makeFolders(image, draft, dirname(path));
      await writeFile(join(draft, path), content, { flush: true });
      await chmod(join(draft, path), 0o644);
      const isImagesOwn = [BUNDLE, ...APT_SOURCES].includes(path) && (await findInImage(image, path));
      if (!isImagesOwn) await utimes(join(draft, path), ADDED_AT, ADDED_AT);
    }
    await rename(draft, layer);
    return layer;
  }
}

/** An overlay shows a folder with the owner and mode that it has in the top layer, so those are the image's. */
async function makeFolders(image: Image, layer: string, path: string): Promise<void> {
  if (existsSync(join(layer, path))) return;
  await makeFolders(image, layer, dirname(path));
  const original = (await findInImage(image, path))?.stats;
  const { mode, uid, gid } = original?.isDirectory() ? original : { mode: 0o755, uid: 0, gid: 0 };
  await mkdir(join(layer, path));
  await chown(join(layer, path), uid, gid);
  await chmod(join(layer, path), mode & 0o7777);
}

async function readFromImage(image: Image, path: string): Promise<string | undefined> {
  const found = await findInImage(image, path);
  return found?.stats.isFile() && found.stats.size <= MAX_READ_BYTES
    ? readFile(found.path, "utf8")
    : undefined;
}

/** Follows no link, since an image's link could lead to a file of the host's. Layers never change, so this cannot race. */
async function findInImage(
  { layerFolders }: Image,
  path: string,
): Promise<{ path: string; stats: Stats } | undefined> {
  for (const layer of layerFolders.toReversed()) {
    let [reached, stats]: [string, Stats | undefined] = [layer, undefined];
    for (const name of path.split("/").slice(1)) {
      if (stats && !stats.isDirectory()) return undefined;
      reached = join(reached, name);
      stats = await lstat(reached).catch(() => undefined);
      if (!stats) break;
    }
    if (stats) return { path: reached, stats };
  }
  return undefined;
}
