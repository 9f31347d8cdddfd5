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

export function readOpening(bytes: Buffer): Reading {
  return bytes[0] === 22 ? readTls(bytes) : readText(bytes.toString("latin1"));
}

/** For bytes that read as `begun`, and whose rest will not be waited for. */
export function unfinishedOpening(bytes: Buffer): Opening {
  return bytes[0] === 22 ? UNREADABLE_TLS : { kind: "http", name: undefined };
}

/** For bytes that read as `unclear`: a few that will read the same, whatever follows. */
export function abridge(bytes: Buffer): Buffer {
  if (bytes[0] === 22) return bytes;
  const text = bytes.toString("latin1").trimStart();
  if (text.length <= 32) return Buffer.from(text, "latin1");
  return Buffer.from(
    text.slice(0, 4) + (/\s/.test(text.slice(0, -16)) ? " " : "") + text.slice(-16),
    "latin1",
  );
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

/** Takes for HTTP whatever a lenient server might: a line that starts with a token and has a version in it. */
function readText(whole: string): Reading {
  const text = whole.trimStart();
  if (!/^[\w!#$%&'*+.^`|~-]*(\s|$)/.test(text)) return { kind: "other" };
  const lineEnd = text.indexOf("\n");
  if (!/\sHTTP\/\d/i.test(lineEnd < 0 ? text : text.slice(0, lineEnd))) {
    if (lineEnd < 0) return "unclear";
    return { kind: text.startsWith("SSH-") ? "ssh" : "other" };
  }
  if (text.startsWith("PRI * HTTP/2.0\r\n")) return { kind: "h2c" };
  const headEnd = text.search(/\n\r?\n/);
  if (headEnd < 0) return "begun";
  const host = /\nhost:([^\n]*)/i.exec(text.slice(0, headEnd))?.[1];
  return { kind: "http", name: host === undefined ? undefined : nameInAuthority(host.trim()) };
}
