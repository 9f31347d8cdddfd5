/** Replaces secrets in a stream of bytes, wherever its chunks happen to be cut. */

export interface Swap {
  find: Buffer;
  put: Buffer;
}

const NOTHING = Buffer.alloc(0);
/** A shorter form would match other base64 by chance. */
const MIN_BASE64_FORM = 8;
const BASE64_OFFSETS = [0, 1, 2];

/** The forms in which a host is likely to echo a value, each with what the sandbox is to get in its place. */
export function swapsFor(stored: string, placeholder: string): Swap[] {
  const value = asHostReads(stored);
  const json = JSON.stringify(value).slice(1, -1);
  // Many servers read a header's bytes as Latin-1.
  const misread = Buffer.from(value).toString("latin1");
  const texts = [
    value,
    misread,
    json,
    json.replaceAll("/", "\\/"),
    // As Go writes JSON, and as Python does.
    json.replace(/[<>&]/g, toJsonEscape),
    ...[value, misread].map((text) =>
      JSON.stringify(text)
        .slice(1, -1)
        .replace(/[^ -~]/g, toJsonEscape),
    ),
    encodeURI(value),
    encodeURIComponent(value),
  ];
  const forms = new Map(texts.map((form) => [form, placeholder]));
  // With the value's length modulo 3, it leaves the rest of a base64 text readable.
  const padded = placeholder + "*".repeat((Buffer.byteLength(value) + 2 * placeholder.length) % 3);
  // Inside base64, such as Basic credentials, a value reads one of three ways by where it starts.
  for (const alphabet of ["base64url", "base64"] as const) {
    for (const offset of BASE64_OFFSETS) {
      const form = base64Within(value, offset, alphabet);
      if (form.length >= MIN_BASE64_FORM) forms.set(form, base64Within(padded, offset, alphabet));
    }
  }
  return Array.from(forms, ([find, put]) => ({ find: Buffer.from(find), put: Buffer.from(put) }));
}

/** Whether a value's swaps find it wherever it starts in a base64 text. */
export function isFoundInBase64(stored: string): boolean {
  const value = asHostReads(stored);
  return BASE64_OFFSETS.every((offset) => base64Within(value, offset, "base64").length >= MIN_BASE64_FORM);
}

/** A host reads a header without the blanks around it. */
function asHostReads(stored: string): string {
  return stored.trim() || stored;
}

function toJsonEscape(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

/** For formats in which a length stands before the bytes. */
export function keepingLength(swaps: Swap[]): Swap[] {
  return swaps.map(({ find, put }) => {
    const fitted = Buffer.alloc(find.length, "*");
    put.copy(fitted);
    return { find, put: fitted };
  });
}

/** The characters that depend on the text alone, and not on its neighbours. */
function base64Within(text: string, offset: number, alphabet: "base64" | "base64url"): string {
  const bytes = Buffer.concat([Buffer.alloc(offset), Buffer.from(text)]);
  return bytes.toString(alphabet).slice(Math.ceil((offset * 4) / 3), Math.floor((bytes.length * 4) / 3));
}

export class Scrubber {
  readonly #swaps: Swap[];
  #held: Buffer = NOTHING;

  constructor(swaps: Swap[]) {
    this.#swaps = swaps.toSorted((a, b) => b.find.length - a.find.length);
  }

  /** Holds back only an end that could be the start of a secret, so a stream of events keeps flowing. */
  push(bytes: Buffer): Buffer {
    return this.#scrub(bytes, false);
  }

  /** Takes the last bytes of a message. The scrubber can then be used for the next one. */
  finish(bytes: Buffer = NOTHING): Buffer {
    return this.#scrub(bytes, true);
  }

  /** What `finish` would give, without finishing. */
  peek(): Buffer {
    const held = this.#held;
    if (held.length === 0) return held;
    const scrubbed = this.finish();
    this.#held = held;
    return scrubbed;
  }

  /** Header values are bytes, which Node presents as Latin-1. */
  header(value: string): string {
    if (value.length < (this.#swaps.at(-1)?.find.length ?? Infinity)) return value;
    return this.finish(Buffer.from(value, "latin1")).toString("latin1");
  }

  #scrub(bytes: Buffer, isLast: boolean): Buffer {
    const data = this.#held.length > 0 ? Buffer.concat([this.#held, bytes]) : bytes;
    const positions = this.#swaps.map(({ find }) => data.indexOf(find));
    const parts: Buffer[] = [];
    let [from, holdFrom] = [0, -1];
    for (;;) {
      if (holdFrom < from) holdFrom = isLast ? data.length : this.#unfinishedFrom(data, from);
      let first = -1;
      for (const [index, { find }] of this.#swaps.entries()) {
        if (positions[index]! >= 0 && positions[index]! < from) positions[index] = data.indexOf(find, from);
        if (positions[index]! >= 0 && (first < 0 || positions[index]! < positions[first]!)) first = index;
      }
      if (first < 0 || positions[first]! >= holdFrom) break;
      parts.push(data.subarray(from, positions[first]), this.#swaps[first]!.put);
      from = positions[first]! + this.#swaps[first]!.find.length;
    }
    this.#held = holdFrom < data.length ? Buffer.from(data.subarray(holdFrom)) : NOTHING;
    const rest = data.subarray(from, holdFrom);
    return parts.length > 0 ? Buffer.concat([...parts, rest]) : rest;
  }

  /** Where the earliest secret that the next bytes could complete would start. */
  #unfinishedFrom(data: Buffer, from: number): number {
    let earliest = data.length;
    for (const { find } of this.#swaps) {
      let at = Math.max(from, data.length - find.length + 1);
      for (; (at = data.indexOf(find[0]!, at)) >= 0 && at < earliest; at++)
        if (data.compare(find, 0, data.length - at, at) === 0) earliest = at;
    }
    return earliest;
  }
}
