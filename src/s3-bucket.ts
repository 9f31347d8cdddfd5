/** Where an S3 bucket is and how to sign for it, alike for the blob store and for volumes. */
import { invalid } from "./errors.ts";

export interface BucketLocation {
  name: string;
  /** Empty, or with a slash at its end. */
  prefix: string;
  region: string;
  /** With no slash at its end. Absent means AWS. */
  endpoint?: string | undefined;
}

export interface BucketKeys {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string | undefined;
}

export type Bucket = BucketLocation & BucketKeys;

type Typed = { [Field in keyof BucketLocation]?: string | undefined };

const DEFAULT_REGION = "us-east-1";
const MAX_PREFIX_BYTES = 512;

/** No message quotes a value, since a secret may have been pasted in the wrong place. */
export function checkLocation(typed: Typed): BucketLocation {
  const { name = "", prefix = "", region = DEFAULT_REGION, endpoint } = typed;
  if (!/^[a-z\d][\w.-]{1,253}[a-z\d]$/i.test(name))
    throw invalid('A bucket\'s name has 3 to 255 letters, digits, ".", "_" and "-".');
  if (!/^[a-z\d][\w-]{0,62}$/i.test(region))
    throw invalid(`A region is a name such as ${DEFAULT_REGION}, with no spaces or dots.`);
  const folder = prefix.replace(/^\//, "").replace(/\/$/, "");
  if (Buffer.byteLength(folder) > MAX_PREFIX_BYTES || /[\p{Cc}\p{Cs}\\]|^\/|\/$|\/\//u.test(folder))
    throw invalid(`A prefix is a path such as team/data, of up to ${MAX_PREFIX_BYTES} bytes.`);
  if (hasDotSegment(folder)) throw invalid('No part of a prefix may be "." or "..".');
  return {
    name,
    prefix: folder && `${folder}/`,
    region,
    endpoint: endpoint === undefined ? undefined : checkEndpoint(endpoint),
  };
}

/** Other characters could not go in a header, and the error about that would quote them. */
export function checkKeys({ accessKeyId, secretAccessKey, sessionToken }: BucketKeys): BucketKeys {
  const keys = { accessKeyId, secretAccessKey, sessionToken: sessionToken || undefined };
  for (const [name, value] of Object.entries(keys))
    if (value !== undefined && !/^[!-~]{1,8192}$/.test(value))
      throw invalid(`The ${name} is empty, or has a space, a line break or a character that is not ASCII.`);
  return keys;
}

/** Some servers resolve these, some take a backslash for a slash, and some decode twice. */
export function hasDotSegment(key: string): boolean {
  return key.split(/[/\\]|%2f|%5c/i).some((segment) => /^(\.|%2e){1,2}$/i.test(segment));
}

function checkEndpoint(text: string): string {
  const url = URL.parse(text);
  if (url && ["http:", "https:"].includes(url.protocol) && !/[@?#]/.test(text) && text.length <= 512)
    return url.href.replace(/\/+$/, "");
  throw invalid(
    "An endpoint is an http:// or https:// URL with no login or query, such as https://s3.example.com.",
  );
}
