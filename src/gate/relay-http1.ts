/**
 * Passes HTTP/1 from a sandbox's connection to one upstream connection, a request at a time.
 * Each request is parsed and written afresh, so the host reads it as the gate did. When either connection ends, both do.
 */
import {
  Agent,
  type ClientRequest,
  createServer,
  type IncomingMessage,
  request,
  type ServerResponse,
} from "node:http";
import type { Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import {
  endToEndHeaders,
  type Header,
  RequestIgnoringH2c,
  responseHead,
  splice,
  without,
} from "../http-hop.ts";
import type { Upstream } from "./dialer.ts";
import {
  hasBody,
  type Inspector,
  outgoingHeaders,
  scrubHeaders,
  scrubResponse,
  toList,
  UNREADABLE,
  valueOf,
} from "./exchange.ts";
import { MAX_OPENING_BYTES } from "./opening.ts";
import { Refusal } from "./refusal.ts";
import { scrubWebSocket } from "./scrub-streams.ts";
import { Scrubber, type Swap } from "./scrubber.ts";

const MAX_PIPELINED = 32;
/** A body up to this size is searched whole, so that it keeps a Content-Length. */
const MAX_WHOLE_BODY_BYTES = 64 * 1024;
/** Node would send any other method's empty body in chunks, which some servers refuse. */
const BODILESS_METHODS = ["GET", "HEAD", "DELETE", "OPTIONS", "TRACE"];

const ONLY_WEBSOCKETS = new Refusal(
  403,
  "upgrade",
  "Glovebox refused the upgrade: it cannot search that protocol for secrets. Use a WebSocket.",
);

interface Sent {
  outgoing: ClientRequest;
  swaps: Swap[];
}

class SingleSocketAgent extends Agent {
  #socket: Socket | undefined;

  constructor(socket: Socket) {
    super({ keepAlive: true, maxSockets: 1 });
    this.#socket = socket;
  }

  override createConnection(
    _options: unknown,
    done?: (error: Error | null, socket: Duplex) => void,
  ): Duplex | undefined {
    const socket = this.#socket;
    this.#socket = undefined;
    if (!socket) done?.(new Error("the host closed the connection"), undefined as never);
    return socket;
  }

  /** Node would drop a connection whose host announces a short timeout. That is for the client to decide. */
  override keepSocketAlive(): boolean {
    return true;
  }
}

export function relayHttp1(
  client: Duplex,
  { socket, forwardProxy }: Omit<Upstream, "address">,
  inspect: Inspector,
): void {
  const agent = new SingleSocketAgent(socket);
  let underWay = 0;
  let latest: ClientRequest | undefined;
  const closeIfIdle = (): void => {
    if (underWay === 0 && socket.destroyed) client.end();
  };

  function send(incoming: IncomingMessage, connection: Header[]): Sent | Refusal {
    const { method = "", url = "" } = incoming;
    const [, inUrl, target = ""] = /^(?:[a-z]+:\/\/([^/?]*))?(.*)$/is.exec(url)!;
    const headers = without(endToEndHeaders(incoming), "te", "trailer", "http2-settings");
    const host = valueOf(headers, "host") ?? "";
    const cleared = inspect({
      method,
      target,
      authorities: inUrl === undefined ? [host] : [host, inUrl],
      headers,
    });
    if (cleared instanceof Refusal) return cleared;
    const isWebSocket = incoming.headers.upgrade?.toLowerCase() === "websocket";
    if (connection.length > 0 && !isWebSocket && cleared.swaps.length > 0) return ONLY_WEBSOCKETS;

    const added = [...connection, ...framingOf(incoming)];
    if (forwardProxy?.authorization) added.push(["Proxy-Authorization", forwardProxy.authorization]);
    const outgoing = request({
      agent,
      method,
      path: forwardProxy ? `http://${host}${target}` : url,
      headers: toRaw([...outgoingHeaders(cleared), ...added]),
      maxHeaderSize: MAX_OPENING_BYTES,
    });
    outgoing.maxHeadersCount = 0;
    return { outgoing, swaps: cleared.swaps };
  }

  function onRequest(incoming: IncomingMessage, response: ServerResponse): void {
    if (++underWay > MAX_PIPELINED) throw new Error("too many requests are pipelined");
    response.sendDate = false;
    response.once("close", () => (underWay--, closeIfIdle()));
    const sent = send(incoming, []);
    if (sent instanceof Refusal) return refuse(response, sent);
    const outgoing = (latest = sent.outgoing);
    let answer: IncomingMessage | undefined;
    outgoing.on("error", () => answer?.complete || response.destroy());
    outgoing.on("upgrade", () => client.destroy());
    outgoing.on("continue", () => response.writeContinue());
    outgoing.on(
      "response",
      guarded((message: IncomingMessage) => respond((answer = message), response, sent)),
    );
    if (incoming.headers["transfer-encoding"]) sendHead(outgoing);
    passUpload(incoming, outgoing);
  }

  /** A host may answer before it has the whole body, and many clients read nothing until they have sent it all. */
  function passUpload(incoming: IncomingMessage, outgoing: ClientRequest): void {
    // Node's client stops passing this on once the response is complete.
    const onDrain = (): boolean => outgoing.emit("drain");
    outgoing.once("response", () => outgoing.writableEnded || socket.on("drain", onDrain));
    outgoing.once("close", () => {
      socket.off("drain", onDrain);
      incoming.unpipe().resume();
    });
    incoming.pipe(outgoing);
  }

  /** It may be a half-close or a client that has gone. The host decides, as it would without the gate. */
  function passEnd(): void {
    if (latest?.writableFinished) socket.end();
    else latest?.once("finish", () => socket.end());
  }

  function onUpgrade(incoming: IncomingMessage, _client: Duplex, early: Buffer): void {
    // The bytes of a body would be taken for the new protocol's, unchecked.
    if (
      underWay++ > 0 ||
      incoming.headers["transfer-encoding"] ||
      Number(incoming.headers["content-length"]) > 0
    )
      throw new Error("an upgrade has a body, or follows a request that is under way");
    const sent = send(incoming, [
      ["Connection", "Upgrade"],
      ["Upgrade", incoming.headers.upgrade ?? ""],
    ]);
    if (sent instanceof Refusal) return void client.end(sent.toBytes());
    if (early.length > 0) client.unshift(early);
    latest = undefined;
    sent.outgoing.on("error", () => client.destroy());
    sent.outgoing.on(
      "upgrade",
      guarded((answer: IncomingMessage, _socket: Duplex, head: Buffer) => {
        if (head.length > 0) socket.unshift(head);
        switchProtocols(client, socket, answer, sent.swaps);
      }),
    );
    sent.outgoing.on(
      "response",
      guarded((answer: IncomingMessage) => declineUpgrade(client, answer, sent)),
    );
    sent.outgoing.end();
  }

  /** Node throws at a status, header or path that it would not send. That ends this connection alone. */
  function guarded<Args extends unknown[]>(handler: (...args: Args) => void): (...args: Args) => void {
    return (...args) => {
      try {
        handler(...args);
      } catch {
        client.destroy();
      }
    };
  }

  const server = createServer({
    IncomingMessage: RequestIgnoringH2c,
    maxHeaderSize: MAX_OPENING_BYTES,
    keepAliveTimeout: 0,
    requireHostHeader: false,
  });
  // By default Node drops the headers past a count, and aborts a request whose sender has half-closed.
  Object.assign(server, { maxHeadersCount: 0, httpAllowHalfOpen: true });
  for (const event of ["request", "checkContinue", "checkExpectation"]) server.on(event, guarded(onRequest));
  server.on("upgrade", guarded(onUpgrade));
  socket.allowHalfOpen = false;
  socket.once("close", closeIfIdle);
  client.once("end", passEnd).once("close", () => socket.destroy());
  server.emit("connection", client);
  // Node announces a resume a tick late, even if it has paused again since. Its server would then read on for good,
  // because a socket that is paused already announces no further pause.
  client.on("resume", () => client.isPaused() && client.emit("pause"));
}

function framingOf({ method = "", headers }: IncomingMessage): Header[] {
  if (headers["transfer-encoding"]) return [["Transfer-Encoding", headers["transfer-encoding"]]];
  return headers["content-length"] || BODILESS_METHODS.includes(method) ? [] : [["Content-Length", "0"]];
}

/** Node takes a Content-Disposition that follows a Content-Length for UTF-8, and changes its bytes. */
function toRaw(headers: Header[]): string[] {
  const length = valueOf(headers, "content-disposition") && valueOf(headers, "content-length");
  return (length ? [...without(headers, "content-length"), ["Content-Length", length]] : headers).flat();
}

/** `flushHeaders` would encode each byte above 127 as UTF-8. */
function sendHead(message: ClientRequest | ServerResponse): void {
  message.write(Buffer.alloc(0));
}

function refuse(response: ServerResponse, { status, headers, body }: Refusal): void {
  response.writeHead(status, [...headers, ["connection", "close"]].flat()).end(body);
}

function reasonPhrase({ statusMessage = "" }: IncomingMessage, swaps: Swap[]): string {
  return new Scrubber(swaps).header(statusMessage);
}

function respond(answer: IncomingMessage, response: ServerResponse, { outgoing, swaps }: Sent): void {
  const { statusCode = 0, headers: original } = answer;
  const headers = without(endToEndHeaders(answer), "trailer");
  // The two connections end together, so the host's timeout is the client's too.
  const keepAlive = original["keep-alive"];
  if (keepAlive && response.shouldKeepAlive) headers.push(["Keep-Alive", String(keepAlive)]);
  // A client that is not told would send its next request into a connection that is about to close.
  if (!outgoing.shouldKeepAlive) response.shouldKeepAlive = false;
  const begin = (final: Header[]): ServerResponse =>
    response.writeHead(statusCode, reasonPhrase(answer, swaps), toRaw(final));
  answer.on("error", () => response.destroy());

  const carriesBody = hasBody(outgoing.method, statusCode);
  const isSmall = Number(original["content-length"]) <= MAX_WHOLE_BODY_BYTES;
  const isPlain =
    !original["content-encoding"] && !/grpc|connect\+|event-stream/i.test(original["content-type"] ?? "");
  if (carriesBody && isSmall && isPlain) {
    const chunks: Buffer[] = [];
    const kept = without(scrubHeaders(headers, swaps), "content-length");
    answer.on("data", (chunk: Buffer) => chunks.push(chunk));
    answer.on("end", () => {
      const body = new Scrubber(swaps).finish(Buffer.concat(chunks));
      try {
        begin([...kept, ["Content-Length", String(body.length)]]).end(body);
      } catch {
        response.destroy();
      }
    });
    return;
  }
  const scrubbed = isOnlyChunked(answer) ? scrubResponse(headers, swaps, carriesBody) : undefined;
  if (!scrubbed) return refuse(response, UNREADABLE);
  sendHead(begin(scrubbed.headers));
  answer.once("end", () => {
    const trailers = toList(answer.trailers);
    try {
      if (trailers.length > 0) response.addTrailers(scrubHeaders(trailers, swaps));
    } catch {
      response.destroy();
    }
  });
  pipeline([answer, ...scrubbed.stages, response], () => undefined);
}

function isOnlyChunked({ headers }: IncomingMessage): boolean {
  return (headers["transfer-encoding"] ?? "chunked").toLowerCase() === "chunked";
}

function switchProtocols(client: Duplex, upstream: Socket, answer: IncomingMessage, swaps: Swap[]): void {
  const headers: Header[] = [
    ...endToEndHeaders(answer),
    ["Connection", "Upgrade"],
    ["Upgrade", answer.headers.upgrade ?? ""],
  ];
  client.write(responseHead(101, "Switching Protocols", scrubHeaders(headers, swaps)));
  if (swaps.length === 0) return splice(client, upstream);
  client.pipe(upstream);
  pipeline(upstream, scrubWebSocket(swaps), client, () => undefined);
}

/** Node's server has let go of the connection, so this is its last response, and it ends by closing. */
function declineUpgrade(client: Duplex, answer: IncomingMessage, { outgoing, swaps }: Sent): void {
  const status = answer.statusCode ?? 0;
  const scrubbed =
    isOnlyChunked(answer) && scrubResponse(endToEndHeaders(answer), swaps, hasBody(outgoing.method, status));
  if (!scrubbed) return void client.end(UNREADABLE.toBytes()).resume();
  client.write(
    responseHead(status, reasonPhrase(answer, swaps), [...scrubbed.headers, ["Connection", "close"]]),
  );
  pipeline([answer, ...scrubbed.stages, client.resume()], () => undefined);
}
