/**
 * Which values to look for in a host's responses: those that can go to it, or once could.
 * Looking for a value shows whether a guess at its start is right, so no other host may have that done.
 */
import { isDeepStrictEqual } from "node:util";
import { coversHost, type Rule } from "./rule.ts";
import { type Swap, swapsFor } from "./scrubber.ts";

/** A value that was rotated away may still be valid, and may still be echoed. */
const MAX_FORMER_VALUES = 32;
const MAX_FORMER_REACHES = 32;

/** Where a value can go. Each list that is present must allow the host. */
export interface Reach {
  hostRules: Rule[] | undefined;
  /** The first that covers the host decides. */
  headerRules: { rule: Rule; usesSecret: boolean }[] | undefined;
}

interface Watched {
  swaps: Swap[];
  /** Newest first. */
  reaches: Reach[];
}

export class Echoes {
  /** By value, newest first. */
  readonly #watched = new Map<string, Watched>();

  constructor(secrets: { value: string; placeholder: string; reach: Reach }[], former?: Echoes) {
    for (const { value, placeholder, reach } of secrets) {
      const reaches = [reach, ...(this.#watched.get(value)?.reaches ?? [])];
      this.#watched.set(value, { swaps: swapsFor(value, placeholder), reaches });
    }
    if (former) this.#inherit(former);
  }

  swapsAt(host: string, port: number): Swap[] {
    return [...this.#watched.values()].flatMap(({ swaps, reaches }) =>
      reaches.some((reach) => extendsTo(reach, host, port)) ? swaps : [],
    );
  }

  #inherit(former: Echoes): void {
    const maxValues = this.#watched.size + MAX_FORMER_VALUES;
    for (const [value, watched] of former.#watched) {
      const current = this.#watched.get(value)?.reaches;
      if (current) {
        const others = watched.reaches.filter((old) => !current.some((now) => isDeepStrictEqual(old, now)));
        current.push(...others.slice(0, MAX_FORMER_REACHES));
      } else if (this.#watched.size < maxValues) {
        this.#watched.set(value, watched);
      }
    }
  }
}

function extendsTo({ hostRules, headerRules }: Reach, host: string, port: number): boolean {
  if (hostRules && !hostRules.some((rule) => coversHost(rule, host, port))) return false;
  return !headerRules || headerRules.find(({ rule }) => coversHost(rule, host, port))?.usesSecret === true;
}
