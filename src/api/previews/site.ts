/** Where previews are, as their visitors see it. */
import { GloveboxError, messageOf } from "../../errors.ts";
import { parseTypedName, splitPort } from "../../gate/names.ts";
import { parseAddressRule, type Rule } from "../../gate/rule.ts";
import type { PreviewOptions } from "../../options.ts";

export const MAX_PORT = 65_535;

export interface Site {
  /** Under which `<port>-<id>` names a sandbox's port. It may end in a port of its own. */
  domain: string;
  scheme: "http" | "https";
  /** Peers whose `X-Forwarded-*` headers are believed. */
  trustedProxies: Rule[];
}

export function siteOf({ domain, tlsCert, trustProxy = [] }: PreviewOptions, plainPort: number): Site {
  const trustedProxies = trustProxy.map(parseProxy);
  if (domain === undefined) return { domain: `localhost:${plainPort}`, scheme: "http", trustedProxies };

  const [, given, authority = ""] = /^(?:(https?):\/\/)?(.*?)\/?$/is.exec(domain)!;
  const { host, port } = splitPort(authority);
  const name = parseTypedName(host);
  if (name === undefined || (port !== undefined && !isPort(port))) {
    throw new GloveboxError(
      "misconfigured",
      `--domain ${JSON.stringify(domain)} is not a domain. Give a name with no wildcard or path, such as ` +
        "previews.example.com or http://previews.example.com:8080. An address cannot have names under it.",
    );
  }
  const isLocal = /(^|\.)localhost$/.test(name);
  const usualScheme = isLocal && tlsCert === undefined ? "http" : "https";
  const scheme = (given?.toLowerCase() as Site["scheme"] | undefined) ?? usualScheme;
  const shownPort = port ?? (isLocal && scheme === "http" ? plainPort : undefined);
  return { domain: shownPort === undefined ? name : `${name}:${Number(shownPort)}`, scheme, trustedProxies };
}

export function originOf({ scheme, domain }: Site, sandboxId: string, port: number): string {
  return `${scheme}://${port}-${sandboxId}.${domain}`;
}

export function isPort(text: string): boolean {
  return /^\d{1,5}$/.test(text) && Number(text) >= 1 && Number(text) <= MAX_PORT;
}

function parseProxy(text: string): Rule {
  try {
    if (splitPort(text).port !== undefined)
      throw new Error(`${JSON.stringify(text)} has a port. Give only the proxy's address, or a CIDR.`);
    return parseAddressRule(text);
  } catch (cause) {
    throw new GloveboxError("misconfigured", `--trust-proxy: ${messageOf(cause)}`, { cause });
  }
}
