/** Lets a request to upgrade take the same routes, checks and error replies as any other. */
import { type IncomingMessage, type RequestListener, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { GloveboxError } from "../../errors.ts";
import { type Header, type RequestIgnoringH2c, responseHead, splice } from "../../http-hop.ts";
import { errorBody } from "../errors.ts";
import { header, sendJson } from "../http.ts";

/** A silent peer that has gone would otherwise hold one of its sandbox's connections for ever. */
const PROBE_AFTER_MS = 60_000;
const MAX_EARLY_BYTES = 64 * 1024;

const switched = new WeakSet<ServerResponse>();
/** Each stops the reading that `holdEarlyBytes` began, and gives what was read. */
const earlyBytesTakers = new WeakMap<ServerResponse, () => Buffer>();

type UpgradeListener = (request: IncomingMessage, socket: Socket, head: Buffer) => void;

/** The protocols that a request offers, if it is one that can switch to them. */
export function upgradeOf(request: IncomingMessage): string | undefined {
  return (request as RequestIgnoringH2c).upgrade ? header(request, "upgrade") : undefined;
}

export function asRequests(listener: RequestListener): UpgradeListener {
  return (request, socket, head) => {
    socket.on("error", () => undefined);
    const response = new ServerResponse(request);
    try {
      response.assignSocket(socket);
    } catch {
      // It was pipelined behind a request that is still being answered.
      return void socket.destroy();
    }
    // Node's server has let go of the socket, and no longer does these things for it.
    response.shouldKeepAlive = false;
    response.once("finish", () => socket.destroySoon());
    socket.on("drain", () => response.emit("drain"));
    socket.setKeepAlive(true, PROBE_AFTER_MS);
    if (head.length > 0) socket.unshift(head);

    if (!header(request, "transfer-encoding") && !Number(header(request, "content-length")))
      return listener(request, response);
    const message = "A request with an Upgrade header cannot have a body. Leave one of them out.";
    sendJson(response, 400, errorBody(new GloveboxError("invalid_argument", message)));
  };
}

/**
 * Reads what a client sends before its upgrade is answered, for `switchTo` to pass on. A socket's end comes after
 * its bytes, so a single unread one would hide that the client has gone.
 */
export function holdEarlyBytes(response: ServerResponse): void {
  const { socket } = response.req;
  let held = Buffer.alloc(0);
  const hold = (chunk: Buffer): void => {
    if (held.length + chunk.length > MAX_EARLY_BYTES) socket.destroy();
    else held = Buffer.concat([held, chunk]);
  };
  socket.on("data", hold);
  earlyBytesTakers.set(response, () => {
    socket.off("data", hold);
    earlyBytesTakers.delete(response);
    return held;
  });
}

/** Answers 101, and joins the client to `other` until either goes. */
export function switchTo(protocol: string, headers: Header[], response: ServerResponse, other: Duplex): void {
  const { socket } = response.req;
  const switching: Header[] = [
    ["Connection", "Upgrade"],
    ["Upgrade", protocol],
  ];
  switched.add(response);
  socket.write(responseHead(101, "Switching Protocols", [...switching, ...headers]));
  const earlyBytes = earlyBytesTakers.get(response)?.();
  if (earlyBytes?.length) other.write(earlyBytes);
  splice(socket, other);
}

export function hasSwitched(response: ServerResponse): boolean {
  return switched.has(response);
}
