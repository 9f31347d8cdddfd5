/** One address with servers on it. They run in this process, so a test reads what they saw from arrays. */
import { createServer as createHttpServer, type IncomingHttpHeaders, type IncomingMessage } from "node:http";
import { createSecureServer, createServer as createH2cServer } from "node:http2";
import { createServer as createHttpsServer } from "node:https";
import { createServer, isIPv6, type Server, type Socket } from "node:net";
import { type WebSocket, WebSocketServer } from "ws";
import type { Identity } from "./authority.ts";
import type { Namespace } from "./namespace.ts";
import { type Handler, standardPages } from "./pages.ts";

/** `https` offers HTTP/2 and HTTP/1.1, and `https1` only the latter. `h2c` is HTTP/2 in the clear. */
export type Protocol = "http" | "https" | "https1" | "h2c";

export interface SeenRequest {
  method: string;
  url: string;
  /** `Host`, or HTTP/2's `:authority`. */
  host: string | undefined;
  headers: IncomingHttpHeaders;
  httpVersion: string;
  /** The same for requests that share a connection. */
  clientPort: number | undefined;
}

export class MockHost {
  readonly name: string;
  readonly address: string;
  readonly identity: Identity;
  readonly requests: SeenRequest[] = [];
  /** Every TCP connection that arrived, closed ones too. */
  readonly connections: Socket[] = [];
  handler: Handler = (request, response) => standardPages(this.name, request, response);
  onWebSocket = (socket: WebSocket, _request: IncomingMessage): void => {
    socket.on("message", (data, binary) => socket.send(data, { binary }));
  };
  readonly #namespace: Namespace;

  constructor(namespace: Namespace, name: string, address: string, identity: Identity) {
    this.#namespace = namespace;
    this.name = name;
    this.address = address;
    this.identity = identity;
  }

  /** The address as a URL writes it. */
  get literal(): string {
    return isIPv6(this.address) ? `[${this.address}]` : this.address;
  }

  /** What the standard pages answer to `/`. */
  get greeting(): string {
    return `hello from ${this.name}`;
  }

  get openConnections(): number {
    return this.connections.filter((socket) => !socket.destroyed).length;
  }

  /** Puts any server on a port. */
  listen<Kind extends Server>(port: number, server: Kind): Promise<Kind> {
    server.prependListener("connection", (socket) => this.connections.push(socket));
    return this.#namespace.listen(server, this.address, port);
  }

  /** A socket stays writable after its client has ended. */
  async serveTcp(port: number, onSocket: (socket: Socket) => unknown): Promise<void> {
    await this.listen(port, createServer({ allowHalfOpen: true, noDelay: true }, onSocket));
  }

  async serveWeb(port: number, protocol: Protocol): Promise<void> {
    const server: Server = {
      http: () => createHttpServer({ keepAliveTimeout: 0 }),
      https: () => createSecureServer({ ...this.identity, allowHTTP1: true }),
      https1: () => createHttpsServer({ ...this.identity, keepAliveTimeout: 0 }),
      h2c: () => createH2cServer(),
    }[protocol]();
    server.on("request", (request, response) => {
      this.#record(request);
      // A client that is cut off half-way is no fault of the handler's.
      Promise.resolve(this.handler(request, response)).catch(() => response.destroy());
    });
    const webSockets = new WebSocketServer({ noServer: true, perMessageDeflate: true });
    server.on("upgrade", (request, socket, head) => {
      this.#record(request);
      webSockets.handleUpgrade(request, socket, head, (webSocket) => {
        webSocket.on("error", () => webSocket.terminate());
        this.onWebSocket(webSocket, request);
      });
    });
    await this.listen(port, server);
  }

  #record({ method, url, headers, httpVersion, socket }: IncomingMessage): void {
    const host = (headers[":authority"] as string | undefined) ?? headers.host;
    this.requests.push({
      method: method!,
      url: url!,
      host,
      headers,
      httpVersion,
      clientPort: socket.remotePort,
    });
  }
}
