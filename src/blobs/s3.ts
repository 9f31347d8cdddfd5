/** The blob store that is an S3 bucket. The operator chose its endpoint, so no address is closed to it. */
import { createHash } from "node:crypto";
import { Agent as HttpAgent } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import type { SecureContext } from "node:tls";
import { GloveboxError } from "../errors.ts";
import type { Bucket } from "../s3-bucket.ts";
import type { Blobs } from "./blobs.ts";
import { bodyOf, causeOf, type S3Call, S3Client, S3Refusal, urlOf } from "./s3-client.ts";

const RETRY_DELAYS_MS = [200, 800];
const MAX_OBJECT_BYTES = 64 * 1024 * 1024;
const KEEP_ALIVE = { keepAlive: true, timeout: 15_000 };

export function s3Blobs(bucket: Bucket, trust?: () => SecureContext): Blobs {
  const { name, prefix, endpoint } = bucket;
  const location = `s3://${name}/${prefix}${endpoint ? `?endpoint=${endpoint}` : ""}`;
  const agent =
    urlOf(bucket).protocol === "http:"
      ? new HttpAgent(KEEP_ALIVE)
      : new HttpsAgent({ ...KEEP_ALIVE, secureContext: trust?.(), rejectUnauthorized: true });
  const client = new S3Client(bucket, agent);

  /** Resolves to nothing if there is no such object. */
  async function send(call: S3Call): Promise<Buffer | undefined> {
    for (let attempt = 0; ; attempt++) {
      try {
        return await bodyOf(await client.send(call), MAX_OBJECT_BYTES);
      } catch (cause) {
        call.signal?.throwIfAborted();
        if (cause instanceof S3Refusal && cause.s3Code === "NoSuchKey" && !call.body) return undefined;
        if (attempt === RETRY_DELAYS_MS.length || !mayPass(cause)) {
          const message = `The blob store ${location} failed: ${causeOf(cause)}.`;
          throw new GloveboxError("blob_store_unavailable", message, { cause });
        }
      }
      await sleep(RETRY_DELAYS_MS[attempt], undefined, { signal: call.signal });
    }
  }

  return {
    location,
    async put(key, body, signal) {
      // The store then refuses bytes that were damaged on the way.
      const headers = { "x-amz-content-sha256": createHash("sha256").update(body).digest("hex") };
      await send({ method: "PUT", key, headers, body, signal });
    },
    get: (key) => send({ method: "GET", key }),
    async delete(key, signal) {
      await send({ method: "DELETE", key, signal });
    },
  };
}

function mayPass(error: unknown): boolean {
  if (!(error instanceof S3Refusal)) return true;
  return error.status >= 500 || [408, 429].includes(error.status) || error.s3Code === "RequestTimeout";
}
