/** What the ledger tells of a sandbox's connections. */
import { ALL_TRAFFIC } from "../e2b-constants.ts";
import type { ConnectionFacts } from "../gate/charter.ts";
import type { Ledger } from "../ledger/ledger.ts";

const MAX_SUGGESTED_RULES = 10_000;

export interface Suggestion {
  allowOut: string[];
  denyOut: string[];
  /** What it tried in vain. Whether that was a need or a misdeed is for the reader to say. */
  refused: string[];
  /** Set if either list left something out. */
  truncated?: true;
}

/** The tightest rules that let through all that got through: one for each host and port. */
export async function suggestPolicy(ledger: Ledger, sandboxId: string): Promise<Suggestion> {
  const [allowed, refused] = [new Set<string>(), new Set<string>()];
  const types = ["network.connection", "network.opened", "network.request_refused"] as const;
  let isTruncated = false;
  for await (const { data } of ledger.each({ sandboxId, types })) {
    const { host, address, port, verdict, isByAddress } = data as ConnectionFacts;
    const bracketed = address?.includes(":") ? `[${address}]` : address;
    // A connection that only its address would let through may still have needed the name to resolve.
    const places = isByAddress ? [host, bracketed] : [host ?? bracketed];
    const list = verdict === "refused" ? refused : allowed;
    if (verdict === "failed") continue;
    for (const rule of places.filter(Boolean).map((place) => `${place}:${port}`)) {
      if (list.size < MAX_SUGGESTED_RULES) list.add(rule);
      else if (!list.has(rule)) isTruncated = true;
    }
  }
  return {
    allowOut: [...allowed].toSorted(),
    denyOut: [ALL_TRAFFIC],
    refused: [...refused].filter((rule) => !allowed.has(rule)).toSorted(),
    ...(isTruncated && { truncated: true }),
  };
}
