/** What is asked of each request on a connection whose HTTP the gate relays. */
import type { Credentials } from "./credentials.ts";
import type { Inspector } from "./exchange.ts";
import { splitPort } from "./names.ts";
import { nameInAuthority } from "./opening.ts";
import type { Destination } from "./policy.ts";
import { Refusal, refusalOf, sourceOf } from "./refusal.ts";
import type { Router } from "./router.ts";

export interface Inspection {
  /** These two are what holds now, so they are read for each request. */
  rules: { readonly router: Router; readonly credentials: Credentials };
  destination: Destination;
  onRefused(host: string | undefined, rule: string, source: string): void;
  onSecretUsed(secret: string, method: string): void;
}

/** Plain HTTP may ask for any name that is allowed at the connection's address. */
export function inspectPlain(inspection: Inspection): Inspector {
  const { rules, destination } = inspection;
  return ({ authorities, headers }) => {
    for (const name of authorities.map(nameInAuthority)) {
      const verdict = rules.router.judgeRequest(destination, name);
      if (verdict.isAllowed) continue;
      inspection.onRefused(name, verdict.rule, sourceOf(verdict));
      return refusalOf(verdict, name ?? "an address", destination.port);
    }
    return { headers, swaps: [] };
  };
}

/** A proxy goes wherever the URL says, which is made of the request's host and its path. */
export function inspectForProxy(inspection: Inspection): Inspector {
  const { name, port } = inspection.destination;
  const isJudged = (authority: string): boolean =>
    nameInAuthority(authority) === name && Number(splitPort(authority).port || 80) === port;
  return ({ authorities, target, headers }) =>
    authorities.every(isJudged) && target.startsWith("/")
      ? { headers, swaps: [] }
      : misdirected(inspection, authorities);
}

/** Opened TLS is for the one name in its hello, and gets that name's secrets. */
export function inspectOpened(inspection: Inspection): Inspector {
  const [host, { port }] = [inspection.destination.name!, inspection.destination];
  const reported = new Set<string>();
  return ({ authorities, ...head }) => {
    if (authorities.some((authority) => nameInAuthority(authority) !== host))
      return misdirected(inspection, authorities);
    const filled = inspection.rules.credentials.fill({ host, port, ...head });
    if (filled instanceof Refusal) {
      inspection.onRefused(host, filled.rule, "secret");
      return filled;
    }
    for (const secret of filled.used) {
      if (!reported.has(secret)) inspection.onSecretUsed(secret, head.method);
      reported.add(secret);
    }
    return filled;
  };
}

function misdirected(inspection: Inspection, authorities: string[]): Refusal {
  const { name } = inspection.destination;
  inspection.onRefused(
    authorities.map(nameInAuthority).find((asked) => asked !== name),
    "another host",
    "default",
  );
  const text = `Glovebox refused the request: this connection is to ${name}, and the request names another host.`;
  return new Refusal(421, "another host", text);
}
