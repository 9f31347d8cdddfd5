/** From a manifest or an index to this host's image, wherever its blobs are. */
import { hasCode, invalid, messageOf } from "../errors.ts";
import { decompressed } from "./compression.ts";
import { type Expected, shortDigest, verified, verify } from "./digests.ts";
import {
  checkDocumentSize,
  type Descriptor,
  Manifest,
  parseConfiguration,
  parseDocument,
  PLATFORM,
  wrongPlatform,
  platformNamed,
} from "./documents.ts";
import { DamagedCopy, MAX_OCI_LAYERS, type OciImage, type OciLayer } from "./image.ts";

const MAX_NESTING = 4;
const CONFIGURATION_TYPE =
  /^application\/(vnd\.(oci\.image\.config|docker\.container\.image)\.v1\+json|octet-stream)$/;
const LAYER_TYPE = /[./]tar([.+](gzip|zstd))?$|^application\/octet-stream$/;
/** An index lists signatures and bills of materials under this. */
const ATTESTATION = "unknown/unknown";

export interface StoredLayer extends Partial<Expected> {
  size: number;
  read(signal: AbortSignal): AsyncIterable<Buffer>;
  /** Told that the last read was damaged. Returns whether the next would be of another copy. */
  distrust?(): boolean;
}

export interface BlobSource {
  /** It has passed `check`. */
  document(kind: "manifests" | "blobs", digest: string, check: (bytes: Buffer) => void): Promise<Buffer>;
  layer(descriptor: Descriptor): StoredLayer;
}

export async function imageOfManifest(bytes: Buffer, source: BlobSource, depth = 0): Promise<OciImage> {
  const { schemaVersion, manifests, config, layers } = parseDocument("The image's manifest", Manifest, bytes);
  if (schemaVersion === 1)
    throw invalid(
      "The image is in Docker's first format, which is not supported. Push it again with a current tool.",
    );
  if (manifests) return imageAmong(manifests, source, depth);
  if (!config) throw invalid("The image's manifest names no configuration.");
  const foreign =
    (config.mediaType && !CONFIGURATION_TYPE.test(config.mediaType) && config.mediaType) ||
    layers?.find(({ mediaType }) => mediaType && !LAYER_TYPE.test(mediaType))?.mediaType;
  if (foreign) throw invalid(`That is not an image that can be run: it holds ${JSON.stringify(foreign)}.`);
  const configuration = await fetchDocument(source, "blobs", config);
  return assemble(
    config.digest,
    configuration,
    (layers ?? []).map((layer) => source.layer(layer)),
  );
}

/** Takes the entry for this host. Of several variants it takes the plainest, which every processor can run. */
export async function imageAmong(entries: Descriptor[], source: BlobSource, depth = 0): Promise<OciImage> {
  if (depth === MAX_NESTING) throw invalid(`The image's indexes are nested over ${MAX_NESTING} deep.`);
  const platformOf = ({ platform }: Descriptor): string =>
    platformNamed(platform?.os, platform?.architecture);
  const variantOf = ({ platform }: Descriptor): string => platform?.variant ?? "";
  const chosen =
    entries
      .filter((entry) => platformOf(entry) === PLATFORM)
      .toSorted((a, b) => variantOf(a).localeCompare(variantOf(b)))[0] ??
    entries.find(({ platform }) => !platform);
  if (chosen) return imageOfManifest(await fetchDocument(source, "manifests", chosen), source, depth + 1);
  throw wrongPlatform(
    entries
      .filter((entry) => platformOf(entry) !== ATTESTATION)
      .map((entry) => [platformOf(entry), variantOf(entry)].filter(Boolean).join("/")),
  );
}

/** `configuration` has been verified. */
export function assemble(id: string, configuration: Buffer, stored: StoredLayer[]): OciImage {
  const { config, diffIds } = parseConfiguration(configuration);
  if (stored.length > MAX_OCI_LAYERS)
    throw invalid(
      `The image has ${stored.length} layers, and the limit is ${MAX_OCI_LAYERS}. Build it in fewer steps.`,
    );
  if (stored.length !== diffIds.length)
    throw invalid(
      `The image's manifest has ${stored.length} layers, and its configuration has ${diffIds.length}.`,
    );
  return { id, config, layers: stored.map((layer, index) => layerOf(layer, diffIds[index]!)) };
}

function fetchDocument(
  source: BlobSource,
  kind: "manifests" | "blobs",
  expected: Descriptor,
): Promise<Buffer> {
  const what = `The image's ${kind === "blobs" ? "configuration" : "manifest"}`;
  checkDocumentSize(what, expected.size);
  return source.document(kind, expected.digest, (bytes) => verify(what, bytes, expected));
}

function layerOf(stored: StoredLayer, diffId: string): OciLayer {
  const { digest, size } = stored;
  async function* open(signal: AbortSignal, onBytes: (count: number) => void): AsyncGenerator<Buffer> {
    const over = new AbortController();
    let isUnread = false;
    async function* arriving(): AsyncGenerator<Buffer> {
      try {
        for await (const bytes of stored.read(AbortSignal.any([signal, over.signal]))) {
          signal.throwIfAborted();
          onBytes(bytes.length);
          yield bytes;
        }
      } catch (error) {
        isUnread = true;
        throw error;
      }
    }
    try {
      const compressed = digest ? verified("It", arriving(), { digest, size }) : arriving();
      yield* verified("Its content", decompressed(compressed), { digest: diffId });
    } catch (cause) {
      if (isUnread || !hasCode(cause, "invalid_argument")) throw cause;
      const message = `The image's layer ${shortDigest(digest ?? diffId)} is refused. ${messageOf(cause)}`;
      throw stored.distrust?.() ? new DamagedCopy("invalid_argument", message) : invalid(message);
    } finally {
      over.abort();
    }
  }
  return { diffId, size, open };
}
