/** One entry of an allowlist or a denylist: hosts or addresses, and optionally ports. */
import ipaddr from "ipaddr.js";
import { ALL_TRAFFIC } from "../e2b-constants.ts";
import { GloveboxError } from "../errors.ts";
import { type Address, parseAddress, parseTypedName, splitPort } from "./names.ts";

const MAX_PORT = 65_535;
const MAPPED_PREFIX_BITS = 96;

type Hosts =
  | { kind: "all" }
  | { kind: "name"; name: string }
  | { kind: "wildcard"; suffix: string }
  | { kind: "range"; base: Address; bits: number };

export type Rule = Hosts & { text: string; firstPort: number; lastPort: number };

/** Fails with `invalid_argument`, quoting the rule. */
export function parseRule(text: string): Rule {
  const refuse = (problem: string): never => {
    const quoted = JSON.stringify(text.slice(0, 300));
    throw new GloveboxError("invalid_argument", `The rule ${quoted} is malformed: ${problem}.`);
  };
  if (text.includes("://")) refuse("it is a URL. Give only the host, and a port if you want one");
  const { host, port } = splitPort(text.trim());
  const [firstPort, lastPort] =
    parsePorts(port) ?? refuse(`ports are written :443 or :8000-8100, from 1 to ${MAX_PORT}`);
  const hosts =
    parseHosts(host) ??
    refuse("write a name (example.com), a wildcard (*.example.com), an address or a CIDR (192.0.2.0/24)");
  return { ...hosts, text: text.trim(), firstPort, lastPort };
}

/** For lists in which a name would mean nothing. */
export function parseAddressRule(text: string): Rule {
  const rule = parseRule(text);
  if (!isByName(rule)) return rule;
  throw new GloveboxError(
    "invalid_argument",
    `The rule ${JSON.stringify(text)} is a name. Give an address or a CIDR, such as 10.0.0.0/8.`,
  );
}

/** For lists in which only a name means something. */
export function parseNameRule(text: string): Rule {
  const rule = parseRule(text);
  if (isByName(rule)) return rule;
  throw new GloveboxError(
    "invalid_argument",
    `The rule ${JSON.stringify(text)} names no host. Give a name (example.com) or a wildcard (*.example.com).`,
  );
}

export function isByName(rule: Rule): boolean {
  return rule.kind === "name" || rule.kind === "wildcard";
}

export function coversPort(rule: Rule, port: number): boolean {
  return port >= rule.firstPort && port <= rule.lastPort;
}

export function coversName(rule: Rule, name: string): boolean {
  if (rule.kind === "name") return name === rule.name;
  return rule.kind === "wildcard" ? name.endsWith(rule.suffix) : rule.kind === "all";
}

export function coversHost(rule: Rule, name: string, port: number): boolean {
  return coversName(rule, name) && coversPort(rule, port);
}

export function coversAddress(rule: Rule, address: Address): boolean {
  if (rule.kind !== "range") return rule.kind === "all";
  return address.kind() === rule.base.kind() && address.match(rule.base, rule.bits);
}

function parsePorts(text: string | undefined): [first: number, last: number] | undefined {
  if (text === undefined) return [0, MAX_PORT];
  const [, from, to = from] = /^(\d{1,5})(?:-(\d{1,5}))?$/.exec(text) ?? [];
  const [first, last] = [Number(from), Number(to)];
  return first >= 1 && first <= last && last <= MAX_PORT ? [first, last] : undefined;
}

function parseHosts(text: string): Hosts | undefined {
  if (text === "*" || text === ALL_TRAFFIC) return { kind: "all" };
  const [, addressText = "", prefix] = /^([^/]*)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const base = parseAddress(addressText);
  if (base) {
    const width = base.kind() === "ipv4" ? 32 : 128;
    const isMapped = width === 32 && addressText.includes(":");
    const bits = prefix === undefined ? width : Number(prefix) - (isMapped ? MAPPED_PREFIX_BITS : 0);
    if (bits < 0) return { kind: "range", base: ipaddr.parse(addressText), bits: Number(prefix) };
    if (width === 32 && bits === 0) return { kind: "all" };
    return bits <= width ? { kind: "range", base, bits } : undefined;
  }
  const name = parseTypedName(text.replace(/^\*\./, ""));
  if (name === undefined) return undefined;
  return text.startsWith("*.") ? { kind: "wildcard", suffix: `.${name}` } : { kind: "name", name };
}
