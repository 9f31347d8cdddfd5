/** What is learnt about a request as it is served, for its log line, its span and the metrics. None of it is secret. */
import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { GloveboxError } from "../../errors.ts";
import type { Birth } from "../../sandboxes/creation.ts";
import type { Actor } from "../../teams/actor.ts";
import type { Surface } from "./requests.ts";

/** What a cluster's replica tells a host of a request. */
export interface Relayed {
  /** What it took the request for. */
  surface: Surface;
  /** Whom it has authenticated. Their credentials stay with it. */
  actor?: Actor | undefined;
  hasControlToken?: boolean | undefined;
  visitor: { address: string | undefined; scheme: "http" | "https"; host: string };
  /** How long a create may wait here, before it is tried on another host. */
  waitMs?: number | undefined;
}

export interface Facts {
  id: string;
  /** As it is declared, since a real path or a query may hold a token. */
  route?: string;
  teamId?: string;
  by?: string | undefined;
  sandboxId?: string;
  error?: GloveboxError;
  birth?: Birth | undefined;
  /** On a cluster's host: what the API replica says of the request. */
  relayed?: Relayed;
  /** A stopping server does not wait for it. */
  isEndless?: boolean;
}

export const REQUEST_ID_HEADER = "x-request-id";

const known = new WeakMap<IncomingMessage, Facts>();

/** The id is the client's, if it gave one that is fit for a log. */
export function factsOf(request: IncomingMessage): Facts {
  let facts = known.get(request);
  if (!facts) {
    const given = String(request.headers[REQUEST_ID_HEADER] ?? "");
    known.set(request, (facts = { id: /^[\w.:-]{1,128}$/.test(given) ? given : randomUUID() }));
  }
  return facts;
}
