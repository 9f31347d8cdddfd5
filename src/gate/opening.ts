/** What the first bytes of a connection say about its protocol and the host that it is meant for. */
import { readClientHello } from "./client-hello.ts";
import { parseName, splitPort } from "./names.ts";

export type Opening =
  /** `isReadable` is false for a hello that a server might understand and the gate does not. */
  | { kind: "tls"; name: string | undefined; protocols: string[]; isReadable: boolean }
  | { kind: "http"; name: string | undefined }
  | { kind: "h2c" | "ssh" | "other" | "silent"; name?: undefined };

/** `begun` is the start of TLS or HTTP, whose rest is sure to follow. `unclear` may be all that the client will say. */
export type Reading = Opening | "begun" | "unclear";

export const MAX_OPENING_BYTES = 64 * 1024;
const MAX_METHOD_LENGTH = 32;

export function readOpening(bytes: Buffer): Reading {
  const reading = bytes[0] === 22 ? readTls(bytes) : readText(bytes.toString("latin1", 0, MAX_OPENING_BYTES));
  if (typeof reading !== "string" || bytes.length < MAX_OPENING_BYTES) return reading;
  return bytes[0] === 22 ? UNREADABLE_TLS : { kind: "http", name: undefined };
}

/** The name in a `Host` header or an `:authority`, or nothing if it holds an address or nonsense. */
export function nameInAuthority(authority: string): string | undefined {
  const { host, port = "" } = splitPort(authority);
  return /^\d*$/.test(port) && !authority.startsWith("[") ? parseName(host) : undefined;
}

const UNREADABLE_TLS: Opening = { kind: "tls", name: undefined, protocols: [], isReadable: false };

function readTls(bytes: Buffer): Reading {
  if (bytes.length < 6) return "unclear";
  // Other protocols start with a length, which may look like a record's first bytes.
  if (bytes[1] !== 3 || (bytes[5] !== 1 && bytes[2] === 0)) return { kind: "other" };
  const hello = readClientHello(bytes);
  if (hello === "incomplete") return "begun";
  if (hello === "malformed") return UNREADABLE_TLS;
  const name = hello.serverName === undefined ? undefined : parseName(hello.serverName);
  const isReadable = name !== undefined || hello.serverName === undefined;
  return { kind: "tls", name, protocols: hello.protocols, isReadable };
}

/** Takes for HTTP whatever a lenient server might. */
function readText(whole: string): Reading {
  const text = whole.trimStart();
  if (text.startsWith("SSH-") && /^SSH-\d\.\d+-/.test(text)) return { kind: "ssh" };
  const method = /^[\w.-]*/.exec(text)![0];
  if (method.length > MAX_METHOD_LENGTH || /\S/.test(text[method.length] ?? "")) return { kind: "other" };
  const lineEnd = text.indexOf("\n");
  if (lineEnd < 0) return "unclear";
  if (text.startsWith("PRI * HTTP/2.0\r\n")) return { kind: "h2c" };
  if (!/HTTP\/\d/i.test(text.slice(0, lineEnd))) return { kind: "other" };
  const headEnd = text.search(/\n\r?\n/);
  if (headEnd < 0) return "begun";
  const host = /\nhost:([^\n]*)/i.exec(text.slice(0, headEnd))?.[1];
  return { kind: "http", name: host === undefined ? undefined : nameInAuthority(host.trim()) };
}
