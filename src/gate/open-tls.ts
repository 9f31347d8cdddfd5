/** Stands between a sandbox and a host that it has a secret or a header rule for. */
import { once } from "node:events";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { connect, type SecureContext, TLSSocket } from "node:tls";
import type { Authority } from "./authority.ts";
import { withDeadline } from "./dialer.ts";
import type { Inspector } from "./exchange.ts";
import { reasonOf, Refusal } from "./refusal.ts";
import { relayHttp1 } from "./relay-http1.ts";
import { refuseHttp2, relayHttp2 } from "./relay-http2.ts";

const HTTP_PROTOCOLS = ["h2", "http/1.1", "http/1.0"];
const HANDSHAKE_MS = 30_000;

export interface Opener {
  authority: Authority;
  trust(): SecureContext;
}

export interface Meeting {
  client: Duplex;
  socket: Socket;
  host: string;
  /** What the client offered by ALPN. */
  protocols: string[];
  inspect: Inspector;
  signal: AbortSignal;
}

/** A client that offers nothing may speak anything, and most such speak HTTP. */
export function mayBeHttps(protocols: string[]): boolean {
  return protocols.length === 0 || protocols.some((protocol) => HTTP_PROTOCOLS.includes(protocol));
}

/**
 * The host's certificate is verified before a byte of any request is read.
 * Resolves to why the host could not be trusted, which the client has then been told, or to nothing.
 */
export async function openTls(opener: Opener, meeting: Meeting): Promise<string | undefined> {
  const { client, socket, host, inspect } = meeting;
  const offered = meeting.protocols.filter((protocol) => HTTP_PROTOCOLS.includes(protocol));
  const upstream = await withDeadline(HANDSHAKE_MS, meeting.signal, async (hold) => {
    const secure = hold(
      connect({
        socket,
        servername: host,
        secureContext: opener.trust(),
        ALPNProtocols: offered,
        // Said outright, since a variable in the server's environment could change the default.
        rejectUnauthorized: true,
      }),
    );
    await once(secure, "secureConnect");
    return secure;
  }).catch(reasonOf);

  const isHttp2 = typeof upstream === "string" ? offered.includes("h2") : upstream.alpnProtocol === "h2";
  const secureContext = await opener.authority.contextFor(host);
  if (client.destroyed) return void socket.destroy();
  const inside = new TLSSocket(client, {
    isServer: true,
    secureContext,
    ALPNProtocols: offered.length === 0 ? undefined : isHttp2 ? ["h2"] : ["http/1.1", "http/1.0"],
  });
  inside.on("error", () => client.destroy()).once("close", () => client.destroy());
  // Node clears this only for the sockets of its own TLS server, and HTTP/2 waits until it is cleared.
  inside.once("secure", () => Object.assign(inside, { secureConnecting: false }));

  if (typeof upstream === "string") {
    const text = `Glovebox did not send the request: TLS with ${host} failed (${upstream}).\nIf a private authority signed its certificate, the operator can trust that with --extra-ca.`;
    const refusal = new Refusal(502, "untrusted host", text);
    if (isHttp2) inside.once("secure", () => refuseHttp2(inside, refusal));
    else inside.once("data", () => inside.end(refusal.toBytes())).once("end", () => inside.end());
    return upstream;
  }
  client.once("close", () => upstream.destroy());
  // A client that rejects the certificate may leave without an alert.
  const abandon = (): void => void client.destroy();
  inside.once("end", abandon).once("secure", () => {
    inside.off("end", abandon);
    if (upstream.destroyed) client.destroy();
    else if (isHttp2) relayHttp2(inside, upstream, inspect);
    else relayHttp1(inside, { socket: upstream }, inspect);
  });
  return undefined;
}
