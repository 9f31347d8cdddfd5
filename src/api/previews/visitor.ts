/** Who is asking: the peer or, if that is a trusted proxy, whoever it speaks for. */
import type { IncomingMessage } from "node:http";
import { TLSSocket } from "node:tls";
import { type Address, parseAddress, splitPort } from "../../gate/names.ts";
import { coversAddress, type Rule } from "../../gate/rule.ts";
import { header } from "../http.ts";

export interface Visitor {
  address: Address | undefined;
  scheme: "http" | "https";
  host: string;
}

export function visitorOf(request: IncomingMessage, trustedProxies: Rule[]): Visitor {
  const isTrusted = (address: Address | undefined): boolean =>
    address !== undefined && trustedProxies.some((rule) => coversAddress(rule, address));
  let address = parseAddress(request.socket.remoteAddress?.replace(/%.*/, "") ?? "");
  const isProxied = isTrusted(address);
  const forwarded = (name: string): string[] =>
    (isProxied && header(request, `x-forwarded-${name}`)?.match(/[^\s,]+/g)) || [];

  // Each proxy appends its own peer. Whatever comes before the last stranger is that stranger's invention.
  const hops = forwarded("for");
  while (hops.length > 0 && isTrusted(address)) address = parseAddress(splitPort(hops.pop()!).host);
  const scheme = forwarded("proto")[0] ?? (request.socket instanceof TLSSocket ? "https" : "http");
  return {
    address,
    scheme: /^(https|wss)$/i.test(scheme) ? "https" : "http",
    host: forwarded("host").at(-1) ?? header(request, "host") ?? "",
  };
}

/** Whether a browser is loading a page or a frame. Browsers send `Sec-Fetch-*` only to secure origins. */
export function isNavigation(request: IncomingMessage): boolean {
  if (request.method !== "GET" || header(request, "upgrade") !== undefined) return false;
  const mode = header(request, "sec-fetch-mode");
  if (mode !== undefined) return mode === "navigate";
  return header(request, "origin") === undefined && /^text\/html\b/.test(header(request, "accept") ?? "");
}

/** Whether a page of another origin made the request. Another sandbox's is one, although it is the same site. */
export function isFromElsewhere(request: IncomingMessage, { host }: Visitor): boolean {
  const site = header(request, "sec-fetch-site");
  if (site !== undefined) return site !== "same-origin" && site !== "none";
  const origin = header(request, "origin")?.toLowerCase();
  return origin !== undefined && origin.replace(/^https?:\/\//, "") !== host.toLowerCase();
}
