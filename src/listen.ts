/** Opens the server's ports: a plain one always, and one with TLS if there is a certificate. */
import { once } from "node:events";
import { createServer, type RequestListener, type Server, type ServerResponse } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { AddressInfo, Socket } from "node:net";
import type { Logger } from "pino";
import { asRequests } from "./api/previews/upgrades.ts";
import { keepFresh, loadPair, type PairFiles } from "./certificate.ts";
import { GloveboxError, hasCode, messageOf } from "./errors.ts";
import { RequestIgnoringH2c } from "./http-hop.ts";
import { DEFAULT_PORT, type ServerOptions } from "./options.ts";

const DEFAULT_TLS_PORT = 443;
const MAX_PIPELINED = 32;

export const SETTINGS = {
  IncomingMessage: RequestIgnoringH2c,
  // Uploads and streams may take hours. Only a request's headers have a time limit.
  requestTimeout: 0,
  headersTimeout: 60_000,
  // Longer than any SDK reuses a connection, so that none is closed just as a request is sent on it.
  keepAliveTimeout: 620_000,
  noDelay: true,
  // Several of a transfer's chunks then go in one system call.
  highWaterMark: 256 * 1024,
};

export interface Listeners {
  /** The plain port's, for clients on this machine. */
  url: URL;
  /** The plain one first. */
  ports: [number, ...number[]];
  serve(listener: RequestListener): void;
  /** Ends every connection too. */
  close(): void;
}

/** With no port given, tries the last one first, so that a restart leaves clients' settings right. */
export async function listen(options: ServerOptions, log: Logger, lastPort?: number): Promise<Listeners> {
  const { host, port, tlsHost, tlsPort = DEFAULT_TLS_PORT } = options;
  const closers: (() => void)[] = [];
  let stopReloading: (() => void) | undefined;
  let listener: RequestListener = (request) => request.socket.destroy();

  function adopt(server: Server): Server {
    closers.push(attend(server, (request, response) => listener(request, response)));
    return server;
  }

  function close(): void {
    stopReloading?.();
    for (const each of closers) each();
  }

  try {
    const tlsPorts: number[] = [];
    const files = pairFiles(options);
    if (files) {
      const pair = await loadPair(files);
      const https = createTlsServer({ ...SETTINGS, ...pair });
      const hostFlag = tlsHost === undefined ? "--host" : "--tls-host";
      const bound = await bind(adopt(https), tlsHost ?? host, [tlsPort], hostFlag, "--tls-port");
      // Only after the handshake, so that a client which gives up during it is dropped at once.
      https.on("secureConnection", (socket) => (socket.allowHalfOpen = true));
      stopReloading = keepFresh(https, files, pair, log);
      tlsPorts.push(bound.port);
      log.info({ tlsHost: bound.address, tlsPort: bound.port }, "listening with TLS");
    }
    const candidates = port === undefined ? [lastPort ?? DEFAULT_PORT, DEFAULT_PORT, 0] : [port];
    const bound = await bind(adopt(createServer(SETTINGS)), host, candidates, "--host", "--port");
    const address = ["0.0.0.0", "::"].includes(bound.address) ? "127.0.0.1" : bound.address;
    return {
      url: new URL(`http://${address.includes(":") ? `[${address}]` : address}:${bound.port}`),
      ports: [bound.port, ...tlsPorts],
      serve: (given) => (listener = given),
      close,
    };
  } catch (error) {
    close();
    throw error;
  }
}

/** Gives the server's requests and upgrades to `listener`. Returns what closes it, and ends every connection. */
export function attend(server: Server, listener: RequestListener): () => void {
  // Node's `closeAllConnections` misses those that have upgraded or are still in their handshake.
  const sockets = new Set<Socket>();
  // Node would hide the headers past its count, a body's length among them. Their total size is still bounded.
  server.maxHeadersCount = 0;
  server.on("request", limitPipelining(listener)).on("upgrade", asRequests(listener));
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  return () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
}

/** Node stops reading requests only when responses pile up, so those that are slow to answer have no bound. */
function limitPipelining(listener: RequestListener): RequestListener {
  const bySocket = new WeakMap<Socket, Set<ServerResponse>>();

  function watch(socket: Socket): Set<ServerResponse> {
    const unanswered = new Set<ServerResponse>();
    bySocket.set(socket, unanswered);
    // Node tells only the response whose turn it is that the client has gone.
    socket.once("close", () => {
      // A pipeline that begins later learns of it from `_closed` alone.
      for (const response of unanswered)
        if (!response.socket) Object.assign(response.destroy(), { _closed: true }).emit("close");
    });
    return unanswered;
  }

  return (request, response) => {
    const { socket } = request;
    const unanswered = bySocket.get(socket) ?? watch(socket);
    // A refusal would only queue behind the others.
    if (unanswered.size >= MAX_PIPELINED) return void socket.destroy();
    unanswered.add(response.on("finish", () => unanswered.delete(response)));
    listener(request, response);
  };
}

function pairFiles({ tlsCert, tlsKey, tlsPort, tlsHost }: ServerOptions): PairFiles | undefined {
  if (tlsCert !== undefined && tlsKey !== undefined) return { cert: tlsCert, key: tlsKey };
  if ((tlsCert ?? tlsKey ?? tlsPort ?? tlsHost) === undefined) return undefined;
  throw new GloveboxError(
    "misconfigured",
    "TLS needs both --tls-cert and --tls-key. Pass both, or none of the --tls- settings.",
  );
}

export async function bind(
  server: Server,
  host: string,
  [port, ...fallbacks]: number[],
  hostFlag: string,
  portFlag: string,
): Promise<AddressInfo> {
  try {
    await once(server.listen({ host, port, backlog: 4096 }), "listening");
    return server.address() as AddressInfo;
  } catch (cause) {
    const isInUse = hasCode(cause, "EADDRINUSE");
    if (isInUse && fallbacks.length > 0) return bind(server, host, fallbacks, hostFlag, portFlag);
    const message = isInUse
      ? `Port ${port} of ${host} is in use. Stop what holds it, or pass another ${portFlag}.`
      : `Cannot listen on ${host}: ${messageOf(cause)}. Pass one of this machine's addresses to ${hostFlag}.`;
    throw new GloveboxError("misconfigured", message, { cause });
  }
}
