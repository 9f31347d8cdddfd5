/**
 * Which S3 calls a mount may make. It sees one bucket, `MOUNTED_BUCKET`, whose keys are those below the volume's
 * prefix. Each call is built afresh from the parts that are named here, so nothing else of it is ever signed.
 */
import type { IncomingMessage } from "node:http";
import { type S3Call, S3Refusal } from "../blobs/s3-client.ts";
import { MOUNTED_BUCKET } from "../lanes/lane.ts";
import { hasDotSegment } from "../s3-bucket.ts";

const ROOT = `/${MOUNTED_BUCKET}/`;

/** A method, and the names in its query in order. */
const READS = ["GET", "HEAD"];
const WRITES = [
  "PUT",
  "DELETE",
  "POST uploads",
  "PUT partNumber uploadId",
  "POST uploadId",
  "DELETE uploadId",
];
const LIST_PARAMETERS = ["continuation-token", "delimiter", "list-type", "max-keys", "prefix"];

const OF_OBJECT = "cache-control|content-(disposition|encoding|language|length|type)|x-amz-meta-[\\w.-]+";
const REQUEST_HEADERS = new RegExp(
  `^(${OF_OBJECT}|content-md5|range|x-amz-copy-source-range|x-amz-metadata-directive)$`,
);
const RESPONSE_HEADERS = new RegExp(`^(${OF_OBJECT}|content-range|etag|last-modified)$`);

export type Admitted =
  | { kind: "list"; query: Record<string, string> }
  | { kind: "object"; call: S3Call; copiedKey: string | undefined };

/** Throws the `S3Refusal` to answer with. */
export function admit({ method = "", url = "", headers }: IncomingMessage, isReadOnly: boolean): Admitted {
  const [path = "", search] = url.split(/\?(.*)/s);
  // A plus sign in a key is itself.
  const query = Object.fromEntries(new URLSearchParams(search?.replaceAll("+", "%2B")));
  const names = Object.keys(query).toSorted();
  if (path === ROOT || `${path}/` === ROOT) {
    const isList = method === "GET" && names.every((name) => LIST_PARAMETERS.includes(name));
    if (!isList || hasDotSegment(query.prefix ?? "")) throw denied();
    return { kind: "list", query };
  }

  const shape = [method, ...names].join(" ");
  const isRead = READS.includes(shape);
  if (!isRead && (isReadOnly || !WRITES.includes(shape))) throw denied();
  const source = headers["x-amz-copy-source"];
  if (headers["transfer-encoding"] || (source !== undefined && method !== "PUT")) throw denied();
  const kept = pick(headers, REQUEST_HEADERS);
  const digest = String(headers["x-amz-content-sha256"]);
  if (/^[\da-f]{64}$/.test(digest)) kept["x-amz-content-sha256"] = digest;
  if (method === "PUT" || method === "POST") kept["content-length"] ??= "0";
  else if (Number(kept["content-length"] ?? 0) > 0) throw denied();
  return {
    kind: "object",
    call: { method, key: keyIn(path), query, headers: kept },
    copiedKey: source === undefined ? undefined : keyIn(String(source).replace(/^\/?/, "/")),
  };
}

export function headersToReturn({ headers }: IncomingMessage): Record<string, string> {
  return pick(headers, RESPONSE_HEADERS);
}

function keyIn(path: string): string {
  if (!path.startsWith(ROOT) || path.includes("?")) throw denied();
  let key;
  try {
    key = decodeURIComponent(path.slice(ROOT.length));
  } catch {
    throw new S3Refusal(400, "InvalidURI");
  }
  if (key === "" || hasDotSegment(key)) throw denied();
  // Newer versions of s3fs look for an object that stands for the top folder.
  if (key.startsWith("/")) throw new S3Refusal(404, "NoSuchKey");
  return key;
}

function pick(headers: IncomingMessage["headers"], names: RegExp): Record<string, string> {
  return Object.fromEntries(
    Object.entries(headers).flatMap(([name, value]) => (names.test(name) ? [[name, String(value)]] : [])),
  );
}

function denied(): S3Refusal {
  return new S3Refusal(403, "AccessDenied");
}
