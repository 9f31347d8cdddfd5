/** Checks bytes against the digests that name them. */
import { createHash, hash } from "node:crypto";
import { type GloveboxError, invalid } from "../errors.ts";

export const DIGEST = /^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$/;

export interface Expected {
  digest: string;
  size?: number | undefined;
}

export function shortDigest(digest: string): string {
  return digest.slice(0, 19);
}

/** `what` begins a sentence, as in "The manifest". */
export function verify(what: string, bytes: Buffer, { digest, size = bytes.length }: Expected): Buffer {
  if (bytes.length !== size) throw wrongSize(what, size);
  if (!digest.endsWith(`:${hash(algorithmOf(digest), bytes)}`)) throw wrongDigest(what, digest);
  return bytes;
}

/** Fails in place of its end, or as soon as there are too many bytes. */
export async function* verified(
  what: string,
  bytes: AsyncIterable<Buffer>,
  { digest, size }: Expected,
): AsyncGenerator<Buffer> {
  const sum = createHash(algorithmOf(digest));
  let count = 0;
  for await (const chunk of bytes) {
    count += chunk.length;
    if (size !== undefined && count > size) throw wrongSize(what, size);
    sum.update(chunk);
    yield chunk;
  }
  if (size !== undefined && count !== size) throw wrongSize(what, size);
  if (!digest.endsWith(`:${sum.digest("hex")}`)) throw wrongDigest(what, digest);
}

function algorithmOf(digest: string): string {
  return digest.slice(0, digest.indexOf(":"));
}

function wrongSize(what: string, size: number): GloveboxError {
  return invalid(`${what} does not have the ${size} bytes that it should.`);
}

function wrongDigest(what: string, digest: string): GloveboxError {
  return invalid(`${what} does not match the digest ${shortDigest(digest)}.`);
}
