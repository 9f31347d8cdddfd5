/** Passes HTTP/2, and so gRPC, from a sandbox's connection to one upstream connection, stream by stream. */
import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  connect,
  constants,
  type Http2Stream,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  performServerHandshake,
  type ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import { type Duplex, PassThrough, type Readable } from "node:stream";
import type { Header } from "../http-hop.ts";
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
import { Refusal } from "./refusal.ts";
import type { Swap } from "./scrubber.ts";

const { NGHTTP2_CANCEL, NGHTTP2_FLAG_END_STREAM, NGHTTP2_INTERNAL_ERROR, NGHTTP2_REFUSED_STREAM } = constants;

const STREAM_WINDOW_BYTES = 256 * 1024;
const SESSION_WINDOW_BYTES = 4 * 1024 * 1024;
const SETTINGS = { enablePush: false, maxConcurrentStreams: 100, initialWindowSize: STREAM_WINDOW_BYTES };

const HELD_FRAMES_MS = 100;

const NO_TUNNELS = new Refusal(
  403,
  "CONNECT",
  "Glovebox refused the request: a tunnel could lead to any host.",
);

const NO_PATH = new Refusal(400, "path", 'Glovebox refused the request: its path must start with "/".');

export function relayHttp2(client: Duplex, socket: Socket, inspect: Inspector): void {
  // Each request carries its own authority, so this one is never sent.
  const upstream = connect("http://upstream.invalid", { createConnection: () => socket, settings: SETTINGS });
  const session = performServerHandshake(client, { settings: SETTINGS });
  for (const side of [upstream, session]) {
    side.once("remoteSettings", () => side.destroyed || side.setLocalWindowSize(SESSION_WINDOW_BYTES));
    side.on("error", () => undefined);
  }
  upstream.once("goaway", () => session.close()).once("close", () => session.close());
  session.once("close", () => upstream.destroy());
  client.once("close", () => socket.destroy());
  // HTTP/2 has no use for a half-close, and Node would wait on one for ever. While it writes, it holds back frames that
  // it has read, and TLS reports the end ahead of those.
  socket.once("end", () => setTimeout(() => upstream.destroy(), HELD_FRAMES_MS).unref());
  client.once("end", () => session.destroy());
  session.on("stream", (stream, headers) => {
    stream.on("error", () => undefined);
    guarded(stream, () => relayStream(stream, headers, upstream, inspect));
  });
}

/** Gives every request the same answer. */
export function refuseHttp2(client: Duplex, refusal: Refusal): void {
  const session = performServerHandshake(client, { settings: SETTINGS }).on("error", () => undefined);
  client.once("end", () => session.destroy());
  session.on("stream", (stream: ServerHttp2Stream) => {
    stream.on("error", () => undefined);
    guarded(stream, () => refuse(stream, refusal));
    session.close();
  });
}

function relayStream(
  stream: ServerHttp2Stream,
  fields: IncomingHttpHeaders,
  upstream: ClientHttp2Session,
  inspect: Inspector,
): void {
  const { ":method": method = "", ":path": target = "", ":scheme": scheme } = fields;
  if (method === "CONNECT") return refuse(stream, NO_TUNNELS);
  // A server that passes it on as HTTP/1 could read a host into it.
  if (!target.startsWith("/") && target !== "*") return refuse(stream, NO_PATH);
  const headers = toList(fields);
  const authorities = [fields[":authority"], valueOf(headers, "host")].filter((name) => name !== undefined);
  const cleared = inspect({
    method,
    target,
    authorities: authorities.length > 0 ? authorities : [""],
    headers,
  });
  if (cleared instanceof Refusal) return refuse(stream, cleared);

  // This code tells the client that it may safely send the request again.
  if (upstream.closed || upstream.destroyed) return stream.close(NGHTTP2_REFUSED_STREAM);

  const pseudo = { ":method": method, ":path": target, ":scheme": scheme, ":authority": authorities[0] };
  const hasUpload = !stream.endAfterHeaders;
  const outgoing = upstream.request(
    { ...pseudo, ...toFields(outgoingHeaders(cleared)) },
    { endStream: !hasUpload, waitForTrailers: hasUpload },
  );
  outgoing.on("error", () => undefined);
  stream.once("close", () => outgoing.close(NGHTTP2_CANCEL));
  if (hasUpload) passUpload(stream, outgoing);
  passResponse(outgoing, stream, method, cleared.swaps);
}

/** Its trailers are left out, since they would be headers that the gate has not seen. */
function passUpload(stream: ServerHttp2Stream, outgoing: ClientHttp2Stream): void {
  const upload = bodyOf(stream).on("error", () => outgoing.close(NGHTTP2_CANCEL));
  upload.pipe(outgoing);
  outgoing.once("wantTrailers", () => guarded(outgoing, () => outgoing.sendTrailers({})));
  outgoing.once("continue", () => guarded(stream, () => stream.additionalHeaders({ ":status": 100 })));
  // A host may answer before it has the whole body, and some clients read nothing until they have sent it all.
  const discard = (): void => void upload.unpipe().resume();
  outgoing.once("aborted", discard).once("close", discard);
}

function passResponse(
  outgoing: ClientHttp2Stream,
  stream: ServerHttp2Stream,
  method: string,
  swaps: Swap[],
): void {
  let body = bodyOf(outgoing).on("error", () => stream.close(outgoing.rstCode || NGHTTP2_INTERNAL_ERROR));
  let trailers: Header[] = [];
  outgoing.once("trailers", (last: IncomingHttpHeaders) => (trailers = scrubHeaders(toList(last), swaps)));
  stream.once("wantTrailers", () => guarded(stream, () => stream.sendTrailers(toFields(trailers))));
  outgoing.once("response", (answer, flags) =>
    guarded(stream, () => {
      const status = answer[":status"] ?? 0;
      const endStream = (flags & NGHTTP2_FLAG_END_STREAM) !== 0 || !hasBody(method, status);
      const scrubbed = scrubResponse(toList(answer), swaps, !endStream);
      if (!scrubbed) return refuse(stream, UNREADABLE);
      stream.respond(
        { ":status": status, ...toFields(scrubbed.headers) },
        { endStream, waitForTrailers: !endStream },
      );
      if (endStream) return void body.resume();
      for (const stage of scrubbed.stages)
        body = body.pipe(stage.on("error", () => stream.close(NGHTTP2_INTERNAL_ERROR)));
      body.pipe(stream);
    }),
  );
}

/**
 * What a stream receives, ending only if its sender ended it, and failing otherwise.
 * Node itself ends a stream that was cut short, and drops what a whole one still holds when its connection closes.
 */
function bodyOf(stream: Http2Stream): Readable {
  const body = new PassThrough();
  let isWhole = stream.state.remoteClose === 1;
  const push = stream.push.bind(stream);
  stream.push = (chunk: Buffer | null) => {
    isWhole ||= chunk === null && !stream.closed && !stream.destroyed;
    return push(chunk);
  };
  const settle = (): void => {
    stream.off("end", settle).off("close", settle).unpipe(body);
    if (isWhole) body.end(stream.read() as Buffer | null);
    else body.destroy(new Error("the stream was cut short"));
  };
  return stream.on("end", settle).on("close", settle).pipe(body, { end: false });
}

/**
 * Node throws at a header that it would not send, and at a stream that has just closed.
 * `close` also ends a body, unless that waits for trailers. So every body here does.
 */
function guarded(stream: Http2Stream, action: () => void): void {
  try {
    action();
  } catch {
    stream.close(NGHTTP2_INTERNAL_ERROR);
  }
}

function refuse(stream: ServerHttp2Stream, { status, headers, body }: Refusal): void {
  stream.respond({ ":status": status, ...toFields(headers) });
  if (!stream.writableEnded) stream.end(body);
}

function toFields(headers: Header[]): OutgoingHttpHeaders {
  const fields = new Map<string, string[]>();
  for (const [name, value] of headers) {
    const key = name.toLowerCase();
    fields.set(key, [...(fields.get(key) ?? []), value]);
  }
  return Object.fromEntries(
    Array.from(fields, ([name, values]) => [name, values.length > 1 ? values : values[0]]),
  );
}
