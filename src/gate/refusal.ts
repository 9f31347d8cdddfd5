/** How the gate says no: in words where the protocol has room for them. */
import { STATUS_CODES } from "node:http";
import { GloveboxError } from "../errors.ts";
import { type Header, responseHead } from "../http-hop.ts";
import { LOCAL_NAME, OWN_API } from "./fence.ts";
import type { Verdict } from "./policy.ts";

/** A response of the gate's own. */
export class Refusal {
  readonly status: number;
  readonly rule: string;
  readonly headers: Header[];
  readonly body: Buffer;

  constructor(status: number, rule: string, text: string) {
    this.status = status;
    this.rule = rule;
    this.body = Buffer.from(`${text}\n`);
    this.headers = [
      ["content-type", "text/plain; charset=utf-8"],
      ["content-length", String(this.body.length)],
      ["glovebox-refused", rule.replace(/[^ -~]/g, "?")],
    ];
  }

  /** For a connection that no HTTP server has taken over. */
  toBytes(): Buffer {
    const head = responseHead(this.status, STATUS_CODES[this.status]!, [
      ...this.headers,
      ["connection", "close"],
    ]);
    return Buffer.concat([head, this.body]);
  }
}

/** The fatal alert `access_denied`. Saying more would mean opening TLS. */
export const TLS_DENIED = Buffer.of(21, 3, 3, 0, 2, 2, 49);

export function sourceOf({ owner, policy }: Verdict): string {
  return policy === undefined ? owner : `${owner} ${policy}`;
}

export function refusalOf(verdict: Verdict, host: string, port: number): Refusal {
  const [cause, fix] = explain(verdict, host);
  const text = `Glovebox refused the connection to ${host}, port ${port}: ${cause}.\n${fix}.`;
  return new Refusal(403, verdict.rule, text);
}

export function failureOf(error: unknown, host: string, port: number): Refusal {
  return new Refusal(
    502,
    "unreachable",
    `Glovebox could not reach ${host}, port ${port}: ${reasonOf(error)}.`,
  );
}

/** A system error's message holds addresses, which the sandbox may not be meant to know. */
export function reasonOf(error: unknown): string {
  if (!(error instanceof Error)) return "it failed";
  return "code" in error && !(error instanceof GloveboxError) ? String(error.code) : error.message;
}

export function explain({ rule, owner, policy }: Verdict, host: string): [cause: string, fix: string] {
  switch (owner) {
    case "operator":
      if (rule === LOCAL_NAME)
        return ["the proxy is not asked for a local name", "The operator can put it in --proxy-except"];
      return rule === OWN_API
        ? [`that is ${rule}`, "No setting opens it to sandboxes"]
        : [
            `it is closed to sandboxes (${rule})`,
            'The operator can open it with "glovebox serve --allow-private CIDR"',
          ];
    case "limit":
      return [
        `a limit is reached (${rule})`,
        "Use less, or raise the limit in the sandbox's network settings or its policy",
      ];
    case "team":
      return [`the team has no network now (${rule})`, "Ask the operator"];
    case "ceiling":
      return [
        `the rule "${rule}" of the team's policy "${policy}" denies it`,
        `To allow it, the operator must add "${host}" to that policy's allowOut`,
      ];
    case "policy":
      return [
        `the rule "${rule}" of the policy "${policy}" denies it`,
        `To allow it, add "${host}" to that policy's allowOut`,
      ];
    default:
      return [
        `the rule "${rule}" in the sandbox's denyOut denies it`,
        `To allow it, add "${host}" to network.allowOut, at create or with updateNetwork`,
      ];
  }
}
