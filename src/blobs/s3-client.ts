/** Signs and sends requests for the objects under one bucket's prefix. It follows no redirect. */
import { type Agent, type IncomingMessage, request } from "node:http";
import { Readable } from "node:stream";
import { AwsV4Signer } from "aws4fetch";
import { hasCode, messageOf } from "../errors.ts";
import type { Bucket, BucketLocation } from "../s3-bucket.ts";

const SILENCE_MS = 30_000;
const MAX_ERROR_BYTES = 64 * 1024;

export interface S3Call {
  method: string;
  /** Below the prefix. Absent means the bucket itself. */
  key?: string | undefined;
  query?: Record<string, string>;
  headers?: Record<string, string>;
  /** A stream needs a `content-length`. */
  body?: Buffer | Readable | undefined;
  signal?: AbortSignal | undefined;
}

const WRONG_KEYS = "Check the access key and the secret key";
const WRONG_REGION = "Check the region and the endpoint";
const FIXES: Record<string, string> = {
  AccessDenied: "Check the keys, and that they may do this in the bucket",
  AuthorizationHeaderMalformed: WRONG_REGION,
  ExpiredToken: "The session token has expired",
  InvalidAccessKeyId: WRONG_KEYS,
  NoSuchBucket: "Create the bucket, or check its name",
  PermanentRedirect: WRONG_REGION,
  RequestTimeTooSkewed: "Set this host's clock",
  SignatureDoesNotMatch: WRONG_KEYS,
};

/** An answer that is no success. Only its code is kept, because its text may quote the request's token. */
export class S3Refusal extends Error {
  override readonly name = "S3Refusal";
  readonly status: number;
  readonly s3Code: string | undefined;

  constructor(status: number, s3Code?: string) {
    const fix = FIXES[s3Code ?? ""] ?? (status < 400 ? `Redirects are not followed. ${WRONG_REGION}` : "");
    super(`it answered ${[status, s3Code].join(" ").trim()}${fix && `. ${fix}`}`);
    this.status = status;
    this.s3Code = s3Code;
  }
}

/** With a slash at its end. AWS's certificates do not cover a bucket's host if its name has a dot. */
export function urlOf({ name, region, endpoint }: BucketLocation): URL {
  if (endpoint) return new URL(`${endpoint}/${name}/`);
  const aws = `s3.${region}.amazonaws.com`;
  return new URL(/^[a-z\d-]+$/.test(name) ? `https://${name}.${aws}/` : `https://${aws}/${name}/`);
}

export class S3Client {
  readonly #bucket: Bucket;
  readonly #url: URL;
  readonly #agent: Agent;
  readonly #signingKeys = new Map<string, ArrayBuffer>();

  /** `agent` must suit the scheme of `urlOf(bucket)`. */
  constructor(bucket: Bucket, agent: Agent) {
    this.#bucket = bucket;
    this.#url = urlOf(bucket);
    this.#agent = agent;
  }

  /** The value of `x-amz-copy-source` for a key. */
  sourceOf(key: string): string {
    return `/${this.#bucket.name}/${this.#pathOf(key)}`;
  }

  /** Resolves to a success, whose body the caller must read. */
  async send({ method, key, query = {}, headers, body, signal }: S3Call): Promise<IncomingMessage> {
    const url = new URL(this.#url.href + (key === undefined ? "" : this.#pathOf(key)));
    url.search = Object.entries(query)
      .map((pair) => pair.map(encode).join("="))
      .join("&");
    const { accessKeyId, secretAccessKey, sessionToken, region } = this.#bucket;
    const signed = await new AwsV4Signer({
      accessKeyId,
      secretAccessKey,
      sessionToken,
      region,
      method,
      headers,
      url: url.href,
      service: "s3",
      cache: this.#signingKeys,
    }).sign();
    const options = { method, signal, agent: this.#agent, timeout: SILENCE_MS };
    const sent = request(url, { ...options, headers: Object.fromEntries(signed.headers) });
    sent.on("timeout", () => sent.destroy(new Error(`it was silent for ${SILENCE_MS / 1000} s`)));
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      sent.on("response", resolve).on("error", reject);
      // After a 101, Node reports nothing else.
      sent.on("close", () => reject(new Error("it gave no usable answer")));
      if (body instanceof Readable) body.pipe(sent);
      else sent.end(body);
    });
    const status = response.statusCode!;
    if (status >= 200 && status < 300) return response;
    const text = await bodyOf(response, MAX_ERROR_BYTES).then(String, () => "");
    if (!sent.writableEnded) sent.destroy();
    throw new S3Refusal(status, /<Code>(\w{1,64})<\/Code>/.exec(text)?.[1]);
  }

  #pathOf(key: string): string {
    return (this.#bucket.prefix + key).split("/").map(encode).join("/");
  }
}

export async function bodyOf(response: IncomingMessage, maxBytes: number): Promise<Buffer> {
  const parts: Buffer[] = [];
  let size = 0;
  for await (const part of response as AsyncIterable<Buffer>) {
    if ((size += part.length) > maxBytes) throw new Error("its answer is too large");
    parts.push(part);
  }
  return Buffer.concat(parts);
}

/** Completes "It failed: ...". A system error's message holds addresses, which a team may not be meant to know. */
export function causeOf(error: unknown): string {
  if (hasCode(error, "ECONNREFUSED")) return "nothing listens at its endpoint (ECONNREFUSED)";
  if (hasCode(error, "ENOTFOUND", "EAI_AGAIN")) return "its endpoint's name does not resolve";
  if (hasCode(error, "EPROTO", "ERR_SSL_WRONG_VERSION_NUMBER", "ERR_SSL_PACKET_LENGTH_TOO_LONG"))
    return "its endpoint does not speak TLS. Check the scheme and the port";
  if (!(error instanceof Error && "code" in error)) return messageOf(error);
  const code = String(error.code);
  return /CERT|VERIFY/.test(code)
    ? `its certificate is not trusted (${code}). The operator can add an authority with --extra-ca`
    : `the connection failed (${code})`;
}

/** As the signature has it. */
function encode(text: string): string {
  return encodeURIComponent(text).replaceAll(
    /[!'()*]/g,
    (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`,
  );
}
