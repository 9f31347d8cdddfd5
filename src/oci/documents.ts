/** The JSON that describes an image. Anyone may have written it. */
import { posix } from "node:path";
import { z } from "zod";
import { type GloveboxError, invalid } from "../errors.ts";
import { DIGEST } from "./digests.ts";
import type { OciConfig } from "./image.ts";

const MAX_DOCUMENT_BYTES = 4 * 1024 * 1024;
export const ARCHITECTURE = process.arch === "x64" ? "amd64" : process.arch;
export const PLATFORM = `linux/${ARCHITECTURE}`;

/** Linux's limit for one variable, with its name and the final NUL. */
const MAX_VARIABLE_BYTES = 128 * 1024;
const MAX_ENVIRONMENT_BYTES = 256 * 1024;

const Digest = z.string().regex(DIGEST, { error: "it is no sha256 or sha512 digest" });
const Text = z.string().refine((text) => !text.includes("\0"), { error: "it has a NUL character" });
const Label = z.string().max(255);

const Descriptor = z.object({
  mediaType: Label.nullish(),
  digest: Digest,
  size: z.int().min(0),
  platform: z.object({ os: Label, architecture: Label, variant: Label.nullish() }).nullish(),
  annotations: z.record(z.string(), z.string()).nullish(),
});
export type Descriptor = z.infer<typeof Descriptor>;

/** An image's manifest, or an index of them. */
export const Manifest = z.object({
  schemaVersion: z.int().nullish(),
  manifests: z.array(Descriptor).nullish(),
  config: Descriptor.nullish(),
  layers: z.array(Descriptor).nullish(),
});

/** Old images have a lone string here. */
const Words = z.union([z.array(Text), Text.transform((word) => [word])]).nullish();

const Configuration = z.object({
  os: Label.nullish(),
  architecture: Label.nullish(),
  rootfs: z.object({ diff_ids: z.array(Digest).nullish() }),
  config: z
    .object({
      User: Text.max(256).nullish(),
      WorkingDir: Text.max(4000).nullish(),
      Env: z.array(Text).nullish(),
      Entrypoint: Words,
      Cmd: Words,
      Shell: Words,
      OnBuild: Words,
    })
    .nullish(),
});

/** `what` begins a sentence. */
export function parseDocument<Schema extends z.ZodType>(
  what: string,
  schema: Schema,
  bytes: Buffer,
): z.infer<Schema> {
  let json: unknown;
  try {
    json = JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    throw invalid(`${what} is not JSON.`);
  }
  const { data, error } = schema.safeParse(json);
  if (!error) return data;
  const { path, message } = error.issues[0]!;
  throw invalid(`${what} is malformed at "${path.join(".").slice(0, 200)}": ${message}.`);
}

export async function readDocument(what: string, bytes: AsyncIterable<Buffer>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of bytes) {
    checkDocumentSize(what, (size += chunk.length));
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

export function checkDocumentSize(what: string, size: number): void {
  if (size > MAX_DOCUMENT_BYTES)
    throw invalid(`${what} is over the limit of ${MAX_DOCUMENT_BYTES / 2 ** 20} MiB.`);
}

/** Some tools write the kernel's names. */
export function platformNamed(os = "", architecture = ""): string {
  return `${os}/${architecture.replace(/^x86[_-]64$/, "amd64").replace("aarch64", "arm64")}`;
}

export function parseConfiguration(bytes: Buffer): { config: OciConfig; diffIds: string[] } {
  const { os, architecture, rootfs, config } = parseDocument(
    "The image's configuration",
    Configuration,
    bytes,
  );
  if (os && architecture && platformNamed(os, architecture) !== PLATFORM)
    throw wrongPlatform([`${os}/${architecture}`]);
  const { User, WorkingDir, Env, Entrypoint, Cmd, Shell, OnBuild } = config ?? {};
  return {
    config: {
      user: User?.trim() || undefined,
      workdir: WorkingDir ? posix.resolve("/", WorkingDir) : undefined,
      env: variablesOf(Env ?? []),
      entrypoint: Entrypoint ?? undefined,
      cmd: Cmd ?? undefined,
      shell: Shell?.length ? Shell : undefined,
      onBuild: OnBuild?.length ? OnBuild : undefined,
    },
    diffIds: rootfs.diff_ids ?? [],
  };
}

export function wrongPlatform(platforms: string[]): GloveboxError {
  const listed = [...new Set(platforms)].slice(0, 20).join(", ") || "no platform";
  return invalid(
    `The image is for ${listed}, and this host is ${PLATFORM}. Use one that was built for that.`,
  );
}

/** An entry with no name or no value sets nothing. */
function variablesOf(entries: string[]): Record<string, string> {
  const sizes = entries.map((entry) => Buffer.byteLength(entry) + 1);
  if (
    sizes.some((size) => size > MAX_VARIABLE_BYTES) ||
    sizes.reduce((a, b) => a + b, 0) > MAX_ENVIRONMENT_BYTES
  )
    throw invalid(
      `The image's variables are too large. One may take ${MAX_VARIABLE_BYTES / 1024} KiB, and all together ${MAX_ENVIRONMENT_BYTES / 1024} KiB.`,
    );
  return Object.fromEntries(
    entries.flatMap((entry) => {
      const at = entry.indexOf("=");
      return at > 0 ? [[entry.slice(0, at), entry.slice(at + 1)]] : [];
    }),
  );
}
