/** `glovebox volume`. */
import { route } from "../client/paths.ts";
import { invalid } from "../errors.ts";
import type { Home } from "../home.ts";
import type { ListedVolume } from "../sdk/wire.ts";
import { completeId } from "./references.ts";
import { TeamClient, type TeamOptions } from "./team-client.ts";
import { formatBytes, printJson, printLines, printList, report } from "./terminal.ts";

export interface CreateVolumeOptions extends TeamOptions {
  /** MiB. */
  size?: number;
  bucket?: string;
  endpoint?: string;
  region?: string;
}

export async function createVolume(home: Home, name: string, options: CreateVolumeOptions): Promise<void> {
  const bucket = bucketOf(options);
  const api = await TeamClient.open(home, options);
  const volume = await api.call<ListedVolume>("POST", "/volumes", { name, sizeMB: options.size, bucket });
  await (options.json ? printJson(volume) : printLines([volume.volumeID]));
}

export async function listVolumes(home: Home, options: TeamOptions): Promise<void> {
  const api = await TeamClient.open(home, options);
  await printList(
    await api.list<ListedVolume>("/volumes"),
    {
      ID: ({ volumeID }) => volumeID,
      NAME: ({ name }) => name,
      KIND: ({ bucket }) => (bucket ? "bucket" : "disk"),
      LIMIT: ({ sizeMB }) => (sizeMB ? formatBytes(sizeMB * 2 ** 20) : ""),
      CREATED: ({ createdAt }) => createdAt,
    },
    options,
  );
}

export async function removeVolume(home: Home, reference: string, options: TeamOptions): Promise<void> {
  const api = await TeamClient.open(home, options);
  const volume = await completeId(reference, async () =>
    (await api.list<ListedVolume>("/volumes")).map(({ volumeID, name }) => ({ id: volumeID, name })),
  );
  await api.call("DELETE", route`/volumes/${volume}`);
  await report(options, { volume, removed: true }, `Removed the volume ${volume}.`);
}

/** The keys are never arguments, which any user of the machine can read. */
function bucketOf({ bucket, endpoint, region }: CreateVolumeOptions): object | undefined {
  const { env } = process;
  if (bucket === undefined) {
    if ((endpoint ?? region) === undefined) return undefined;
    throw invalid("--endpoint and --region say where a bucket is. Give --bucket too, or leave them out.");
  }
  const [, name, prefix] = /^s3:\/\/([^/?#@]+)(?:\/([^?#]*))?$/i.exec(bucket) ?? [];
  if (name === undefined)
    throw invalid("--bucket takes s3://NAME or s3://NAME/PREFIX, with no login or query.");
  if (!env.AWS_ACCESS_KEY_ID || !env.AWS_SECRET_ACCESS_KEY)
    throw invalid("A bucket needs keys. Export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
  return {
    name,
    prefix: prefix || undefined,
    endpoint: endpoint ?? (env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || undefined),
    region: region ?? (env.AWS_REGION || env.AWS_DEFAULT_REGION || undefined),
    accessKeyId: env.AWS_ACCESS_KEY_ID,
    secretAccessKey: env.AWS_SECRET_ACCESS_KEY,
    sessionToken: env.AWS_SESSION_TOKEN || undefined,
  };
}
