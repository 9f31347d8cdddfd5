/** Replaces the placeholders in a request's headers with their values. */
import type { Header } from "../http-hop.ts";
import type { Secret } from "./charter.ts";
import { Refusal } from "./refusal.ts";
import { isFoundInBase64, type Swap } from "./scrubber.ts";

/** Each may be a large value, and may add to what the response is searched for. */
const MAX_PLACEHOLDERS = 16;
/** The sandbox writes most of these bytes, and the cost of searching for them grows with the square of their count. */
const MAX_WHOLE_CREDENTIALS_BYTES = 256;

const TOO_MANY = new Refusal(
  403,
  "placeholders",
  `Glovebox refused the request: its headers hold more than ${MAX_PLACEHOLDERS} placeholders. Send fewer.`,
);

const TOO_LONG = new Refusal(
  403,
  "placeholders",
  `Glovebox refused the request: Basic credentials with a very short secret may have ${MAX_WHOLE_CREDENTIALS_BYTES} bytes. Shorten them, or use a longer secret.`,
);

export interface Replaced {
  headers: Header[];
  /** These turn an echo of Basic credentials back into what the sandbox sent. */
  swaps: Swap[];
  used: Secret[];
}

interface Place {
  at: number;
  secret: Secret;
}

export function replacePlaceholders(headers: Header[], secrets: Secret[]): Replaced | Refusal {
  const replaced: Replaced = { headers: [...headers], swaps: [], used: [] };
  for (const [index, [name, text]] of headers.entries()) {
    if (name.toLowerCase() === "host") continue;
    const [, scheme, encoded] = /^(basic +)([A-Za-z0-9+/]+=*)$/i.exec(text) ?? [];
    const plain = encoded ? Buffer.from(encoded, "base64").toString("latin1") : text;
    const places = placesIn(plain, secrets);
    if (places.length === 0) continue;
    replaced.used.push(...places.map(({ secret }) => secret));
    if (replaced.used.length > MAX_PLACEHOLDERS) return TOO_MANY;

    const filled = withValues(plain, places);
    if (!encoded) {
      replaced.headers[index] = [name, trimBlanks(filled)];
      continue;
    }
    const real = Buffer.from(filled, "latin1").toString("base64");
    replaced.headers[index] = [name, scheme + real];
    if (filled.length <= MAX_WHOLE_CREDENTIALS_BYTES)
      replaced.swaps.push({ find: Buffer.from(real), put: Buffer.from(encoded) });
    else if (!places.every(({ secret }) => isFoundInBase64(secret.value))) return TOO_LONG;
  }
  return replaced;
}

export function asHeaderBytes(text: string): string {
  return Buffer.from(text).toString("latin1");
}

/** HTTP/1 ignores blanks around a header's value, and HTTP/2 drops a header that has them. */
export function trimBlanks(text: string): string {
  return text.replace(/^[ \t]+|(?<![ \t])[ \t]+$/g, "");
}

/** Once is enough for any client, and a header that repeats a placeholder must not multiply a large value. */
function placesIn(text: string, secrets: Secret[]): Place[] {
  return secrets
    .map((secret) => ({ at: text.indexOf(secret.placeholder), secret }))
    .filter(({ at }) => at >= 0)
    .toSorted((a, b) => a.at - b.at);
}

/** In one pass, so that no part of a value is taken for part of a placeholder. */
function withValues(text: string, places: Place[]): string {
  let [filled, from] = ["", 0];
  for (const { at, secret } of places) {
    filled += text.slice(from, at) + asHeaderBytes(secret.value);
    from = at + secret.placeholder.length;
  }
  return filled + text.slice(from);
}
