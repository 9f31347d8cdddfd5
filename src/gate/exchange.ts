/** What the HTTP/1 and HTTP/2 relays ask of the gate about each request, and do to each response. */
import type { Transform } from "node:stream";
import { type Header, without } from "../http-hop.ts";
import { Refusal } from "./refusal.ts";
import { bodyScrubbers } from "./scrub-streams.ts";
import { Scrubber, type Swap } from "./scrubber.ts";

export interface RequestHead {
  method: string;
  /** The path and the query. */
  target: string;
  /** Every place in which the request names a host. */
  authorities: string[];
  headers: Header[];
}

export interface Cleared {
  headers: Header[];
  /** What to take out of the response. */
  swaps: Swap[];
}

export type Inspector = (head: RequestHead) => Cleared | Refusal;

export const UNREADABLE = new Refusal(
  502,
  "unreadable response",
  "Glovebox withheld the response: it is in an encoding that the gate cannot search for secrets.",
);

export function valueOf(headers: Header[], lowerCaseName: string): string | undefined {
  const values = headers.flatMap(([name, value]) => (name.toLowerCase() === lowerCaseName ? [value] : []));
  return values.length > 0 ? values.join(", ") : undefined;
}

/** Without HTTP/2's pseudo-headers. */
export function toList(fields: NodeJS.Dict<string | string[]>): Header[] {
  return Object.entries(fields).flatMap(([name, values = []]) =>
    name.startsWith(":") ? [] : [values].flat().map((value): Header => [name, value]),
  );
}

/** The headers to send upstream. If the response is to be searched, they ask for it uncompressed. */
export function outgoingHeaders({ headers, swaps }: Cleared): Header[] {
  if (swaps.length === 0) return headers;
  const offers = [
    "accept-encoding",
    "grpc-accept-encoding",
    "connect-accept-encoding",
    "sec-websocket-extensions",
  ];
  return [...without(headers, ...offers), ["accept-encoding", "identity"]];
}

export function scrubHeaders(headers: Header[], swaps: Swap[]): Header[] {
  if (swaps.length === 0) return headers;
  const scrubber = new Scrubber(swaps);
  return headers.map(([name, value]) => [scrubber.header(name), scrubber.header(value)]);
}

/** The headers to give the sandbox and the stages for the body, or nothing if the body cannot be searched. */
export function scrubResponse(
  headers: Header[],
  swaps: Swap[],
  hasBody: boolean,
): { headers: Header[]; stages: Transform[] } | undefined {
  const scrubbed = scrubHeaders(headers, swaps);
  if (swaps.length === 0 || !hasBody) return { headers: scrubbed, stages: [] };
  const stages = bodyScrubbers(swaps, valueOf(headers, "content-type"), valueOf(headers, "content-encoding"));
  return stages && { headers: without(scrubbed, "content-length", "content-encoding"), stages };
}

export function hasBody(method: string, status: number): boolean {
  return method !== "HEAD" && status !== 204 && status !== 304;
}
