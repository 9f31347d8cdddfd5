/** Passes HTTP/2, and so gRPC, from a sandbox's connection to one upstream connection, stream by stream. */
import {
  type ClientHttp2Session,
  connect,
  constants,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  performServerHandshake,
  type ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import type { Duplex, Readable } from "node:stream";
import type { Header } from "../http-hop.ts";
import {
  hasBody,
  type Inspector,
  outgoingHeaders,
  scrubHeaders,
  scrubResponse,
  UNREADABLE,
  valueOf,
} from "./exchange.ts";
import { Refusal } from "./refusal.ts";

const { NGHTTP2_CANCEL, NGHTTP2_FLAG_END_STREAM, NGHTTP2_INTERNAL_ERROR, NGHTTP2_NO_ERROR } = constants;

const STREAM_WINDOW_BYTES = 256 * 1024;
const SESSION_WINDOW_BYTES = 4 * 1024 * 1024;
const SETTINGS = { enablePush: false, maxConcurrentStreams: 100, initialWindowSize: STREAM_WINDOW_BYTES };

const NO_TUNNELS = new Refusal(
  403,
  "CONNECT",
  "Glovebox refused the request: a tunnel could lead to any host.",
);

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
  session.on("stream", (stream, headers) => {
    stream.on("error", () => undefined);
    guarded(stream, () => relayStream(stream, headers, upstream, inspect));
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
  const headers = toList(fields);
  const authorities = [fields[":authority"], valueOf(headers, "host")].filter((name) => name !== undefined);
  const cleared = inspect({
    method,
    target,
    authorities: authorities.length > 0 ? authorities : [""],
    headers,
  });
  if (cleared instanceof Refusal) return refuse(stream, cleared);

  const pseudo = { ":method": method, ":path": target, ":scheme": scheme, ":authority": authorities[0] };
  const outgoing = upstream.request(
    { ...pseudo, ...toFields(outgoingHeaders(cleared)) },
    { endStream: stream.endAfterHeaders },
  );
  if (!stream.endAfterHeaders) stream.pipe(outgoing);
  // Node ends a stream's input even when it is cut short, and a pipe would pass that on as a clean end.
  stream.once("close", () => outgoing.close(NGHTTP2_CANCEL));
  stream.prependOnceListener("end", () => stream.rstCode && outgoing.close(NGHTTP2_CANCEL));
  const passReset = (): void => {
    const isCutShort = outgoing.rstCode !== NGHTTP2_NO_ERROR || !stream.headersSent;
    if (isCutShort && (outgoing.closed || outgoing.destroyed)) reset(stream, outgoing.rstCode);
  };
  outgoing
    .on("error", () => reset(stream, outgoing.rstCode))
    .once("close", passReset)
    .once("end", passReset);

  let trailers: Header[] = [];
  outgoing.once(
    "trailers",
    (last: IncomingHttpHeaders) => (trailers = scrubHeaders(toList(last), cleared.swaps)),
  );
  stream.once("wantTrailers", () => guarded(stream, () => stream.sendTrailers(toFields(trailers))));
  outgoing.once("response", (answer, flags) =>
    guarded(stream, () => {
      const status = answer[":status"] ?? 0;
      const endStream = (flags & NGHTTP2_FLAG_END_STREAM) !== 0 || !hasBody(method, status);
      const scrubbed = scrubResponse(toList(answer), cleared.swaps, !endStream);
      if (!scrubbed) return refuse(stream, UNREADABLE);
      stream.respond(
        { ":status": status, ...toFields(scrubbed.headers) },
        { endStream, waitForTrailers: !endStream },
      );
      if (endStream) return void outgoing.resume();
      let body: Readable = outgoing;
      for (const stage of scrubbed.stages) body = body.pipe(stage.on("error", () => reset(stream)));
      body.pipe(stream);
    }),
  );
}

/** Node throws at a header that it would not send, and at a stream that has just closed. */
function guarded(stream: ServerHttp2Stream, action: () => void): void {
  try {
    action();
  } catch {
    reset(stream);
  }
}

/** `close` would first end the body, and the client would take a part for the whole. */
function reset(stream: ServerHttp2Stream, code?: number): void {
  if (stream.headersSent) stream.destroy(new Error("the response was cut short"));
  else stream.close(code || NGHTTP2_INTERNAL_ERROR);
}

function refuse(stream: ServerHttp2Stream, { status, headers, body }: Refusal): void {
  stream.respond({ ":status": status, ...toFields(headers) });
  if (!stream.writableEnded) stream.end(body);
}

function toList(fields: IncomingHttpHeaders): Header[] {
  return Object.entries(fields).flatMap(([name, values = []]) =>
    name.startsWith(":") ? [] : [values].flat().map((value): Header => [name, value]),
  );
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
