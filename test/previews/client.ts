/** Visits previews by name with no DNS: every connection goes to a loopback port that the test chose. */
import { once } from "node:events";
import { type ClientRequest, type IncomingHttpHeaders, type IncomingMessage, request } from "node:http";
import { request as tlsRequest } from "node:https";
import { connect, type Socket } from "node:net";
import type { Sandbox } from "e2b";
import { onTestFinished } from "vitest";
import { WebSocket } from "ws";
import type { TestServer } from "../support/server.ts";

/** A port on 127.0.0.1, which speaks TLS if there is a certificate to trust. */
export interface Door {
  port: number;
  ca?: string;
}

export interface VisitOptions {
  method?: string;
  headers?: Record<string, string>;
  body?: string | Buffer;
  /** Another loopback address to come from. */
  from?: string;
}

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  /** Parsed if the reply is JSON, and text otherwise. */
  body: any;
}

export const NAVIGATION = {
  Accept: "text/html",
  "Sec-Fetch-Mode": "navigate",
  "Sec-Fetch-Site": "cross-site",
};

export function doorOf(server: TestServer): Door {
  return { port: Number(new URL(server.url).port) };
}

export function tlsDoorOf(server: TestServer, ca: string): Door {
  return { port: Number([...server.log().matchAll(/"tlsPort":(\d+)/g)].at(-1)![1]), ca };
}

export class Preview {
  readonly door: Door;
  readonly host: string;

  constructor(door: Door, host: string) {
    this.door = door;
    this.host = host;
  }

  static of(server: TestServer, sandbox: Sandbox, port = 3000): Preview {
    return new Preview(doorOf(server), sandbox.getHost(port));
  }

  /** A request that the caller must end. */
  begin(path: string, { method, headers, from }: VisitOptions = {}): ClientRequest {
    const outgoing = (this.door.ca ? tlsRequest : request)({
      ...this.#connection(from),
      host: "127.0.0.1",
      port: this.door.port,
      agent: false,
      maxHeaderSize: 2 ** 20,
      method,
      path,
      headers: { Host: this.host, Connection: "keep-alive", ...headers },
    });
    onTestFinished(() => void outgoing.destroy());
    return outgoing.on("error", () => undefined);
  }

  async open(path: string, options: VisitOptions = {}): Promise<IncomingMessage> {
    const [response] = await once(this.begin(path, options).end(options.body), "response");
    return response;
  }

  async visit(path = "/", options: VisitOptions = {}): Promise<Reply> {
    const response = await this.open(path, options);
    const { statusCode, headers } = response;
    const text = Buffer.concat(await response.toArray()).toString();
    const isJson = text !== "" && headers["content-type"]?.startsWith("application/json");
    return { status: statusCode!, headers, body: isJson ? JSON.parse(text) : text };
  }

  async status(path = "/", options: VisitOptions = {}): Promise<number> {
    return (await this.visit(path, options)).status;
  }

  /** What app.js has counted. */
  async state(options: VisitOptions = {}): Promise<{ open: number; flooded: number; requests: number }> {
    return (await this.visit("/state", options)).body;
  }

  /** Resolves once app.js has said what it saw. Rejects with "Unexpected server response: <status>". */
  async webSocket(
    path = "/",
    { headers, from }: VisitOptions = {},
  ): Promise<{ socket: WebSocket; seen: any }> {
    const socket = new WebSocket(`${this.door.ca ? "wss" : "ws"}://127.0.0.1:${this.door.port}${path}`, {
      ...this.#connection(from),
      headers: { Host: this.host, ...headers },
    });
    onTestFinished(() => socket.terminate());
    const [seen] = await once(socket, "message");
    return { socket, seen: JSON.parse(seen) };
  }

  /** Opens a tunnel, where this is the API. */
  tunnel({ sandboxId }: Sandbox, port: number, credentials: Record<string, string>): Promise<Socket> {
    const headers = { Connection: "Upgrade", Upgrade: "glovebox-tcp", ...credentials };
    return new Promise((resolve, reject) => {
      this.begin(`/sandboxes/${sandboxId}/ports/${port}/tunnel`, { headers })
        .on("upgrade", (_, socket) => resolve(socket))
        .on("response", ({ statusCode }) => reject(new Error(`The tunnel was refused with ${statusCode}.`)))
        .on("error", reject)
        .end();
    });
  }

  /** A connection for bytes that Node's client would not send. */
  raw(text: string): Socket {
    const socket = connect({ host: "127.0.0.1", port: this.door.port, allowHalfOpen: true });
    onTestFinished(() => void socket.destroy());
    socket.on("error", () => undefined).write(text, "latin1");
    return socket;
  }

  #connection(localAddress: string | undefined) {
    return { localAddress, ca: this.door.ca, servername: this.host.split(":")[0] };
  }
}

export async function echoed(socket: WebSocket, message: string | Buffer): Promise<Buffer> {
  socket.send(message);
  return (await once(socket, "message"))[0];
}

/** The path at which the scripted port answers with these bytes. */
export function script(first: string, forever?: string): string {
  const encode = (text: string) => Buffer.from(text, "latin1").toString("base64url");
  return `/?first=${encode(first)}${forever ? `&forever=${encode(forever)}` : ""}`;
}

export function scriptedHeaders(...lines: string[]): string {
  return script(`HTTP/1.1 200 OK\r\nContent-Length: 2\r\n${lines.join("\r\n")}\r\n\r\nok`);
}

export async function newLink(server: TestServer, sandbox: Sandbox, json: object = { port: 3000 }) {
  const { status, body } = await server.api("POST", `/sandboxes/${sandbox.sandboxId}/links`, { json });
  if (status !== 201) throw new Error(`Making a link gave ${status}: ${JSON.stringify(body)}`);
  const { search, searchParams } = new URL(body.url);
  const token = searchParams.get("glovebox_link")!;
  const revoke = () => server.api("DELETE", `/sandboxes/${sandbox.sandboxId}/links/${body.linkID}`);
  return { view: body, url: body.url, search, token, cookie: `__Host-glovebox_link=${token}`, revoke };
}

export function setAccess(server: TestServer, sandbox: Sandbox, json: object) {
  return server.api("PATCH", `/sandboxes/${sandbox.sandboxId}/previews`, { json });
}
