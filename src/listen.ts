/** Opens the server's port. */
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { GloveboxError, hasCode, messageOf } from "./errors.ts";
import { DEFAULT_PORT, type ServerOptions } from "./options.ts";

/** Longer than any SDK reuses a connection, so that none is closed just as a request is sent on it. */
const KEEP_ALIVE_MS = 620_000;

/** With no port given, tries the last one first, so that a restart leaves clients' settings right. */
export async function listen(
  { host, port }: ServerOptions,
  lastPort?: number,
): Promise<{ http: Server; url: URL }> {
  // Uploads and streams may take hours. Only a request's headers have a time limit.
  const http = createServer({
    requestTimeout: 0,
    headersTimeout: 60_000,
    keepAliveTimeout: KEEP_ALIVE_MS,
    noDelay: true,
    // Several of a transfer's chunks then go in one system call.
    highWaterMark: 256 * 1024,
  });
  const candidates = port === undefined ? [lastPort ?? DEFAULT_PORT, DEFAULT_PORT, 0] : [port];
  for (const candidate of candidates) {
    try {
      await once(http.listen({ host, port: candidate, backlog: 4096 }), "listening");
      break;
    } catch (cause) {
      if (!hasCode(cause, "EADDRINUSE")) {
        throw new GloveboxError(
          "misconfigured",
          `Cannot listen on ${host}: ${messageOf(cause)}. Pass one of this machine's addresses to --host.`,
        );
      }
      if (candidate === candidates.at(-1)) {
        throw new GloveboxError(
          "misconfigured",
          `Port ${candidate} of ${host} is in use. Stop what holds it, or pass another --port.`,
        );
      }
    }
  }
  const bound = http.address() as AddressInfo;
  const address = ["0.0.0.0", "::"].includes(bound.address) ? "127.0.0.1" : bound.address;
  return { http, url: new URL(`http://${address.includes(":") ? `[${address}]` : address}:${bound.port}`) };
}
