/** Host names and addresses, each brought to one spelling before anything compares them. */
import { isIP } from "node:net";
import { domainToASCII } from "node:url";
import ipaddr from "ipaddr.js";

export type Address = ipaddr.IPv4 | ipaddr.IPv6;

const MAX_NAME_LENGTH = 253;
const LABELS = /^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$/;
/** Resolvers and proxies read a name such as `0x7f.1` as an address. */
const ENDS_IN_NUMBER = /(^|\.)(\d+|0x[0-9a-f]*)$/;

/** In lower case and without a final dot, or nothing if it is no host name. */
export function parseName(text: string): string | undefined {
  if (text.length > MAX_NAME_LENGTH + 1 || /[^\w.-]/.test(text)) return undefined;
  const name = text.toLowerCase().replace(/\.$/, "");
  return name.length <= MAX_NAME_LENGTH && LABELS.test(name) && !ENDS_IN_NUMBER.test(name) ? name : undefined;
}

/** The same for a name that a person typed, which may be international. */
export function parseTypedName(text: string): string | undefined {
  return parseName(/^[\p{L}\p{M}\p{N}_.-]+$/u.test(text) ? domainToASCII(text) : text);
}

/** An IPv4-mapped address comes back as IPv4. */
export function parseAddress(text: string): Address | undefined {
  return isIP(text) && !text.includes("%") && ipaddr.isValid(text) ? ipaddr.process(text) : undefined;
}

/** Splits `host:port` and `[address]:port`. A bare IPv6 address has no port. */
export function splitPort(text: string): { host: string; port: string | undefined } {
  const [, host = text, port] = /^\[(.*)\](?::(.*))?$/.exec(text) ?? /^([^:]*):([^:]*)$/.exec(text) ?? [];
  return { host, port };
}

/** One label, or beneath `localhost`: a proxy would take it for a machine of its own network. */
export function isLocalName(name: string): boolean {
  return /^[^.]*$|\.localhost$/.test(name);
}
