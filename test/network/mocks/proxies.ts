/** Mock HTTP and SOCKS5 proxies, which really connect onwards and remember where to. */
import { once } from "node:events";
import { createServer as createHttpServer, type IncomingMessage, request as httpRequest } from "node:http";
import { createServer, isIP, type Socket } from "node:net";
import { pipeline } from "node:stream/promises";
import { createServer as createTlsServer } from "node:tls";
import ipaddr from "ipaddr.js";
import { splitPort } from "../../../src/gate/names.ts";
import type { MockHost } from "../harness/mock-host.ts";
import type { Network } from "../harness/network.ts";

export const PROXY_PORT = 3128;

export interface ProxyOptions {
  /** `user:password`, which the proxy then demands. */
  login?: string;
  /** SOCKS5 only. */
  tls?: boolean;
}

export interface MockProxy {
  host: MockHost;
  /** `name:port`. */
  address: string;
  /** `host:port` for each tunnel, and the URL of each request in absolute form. */
  targets: string[];
}

function describe(host: MockHost): MockProxy {
  return { host, address: `${host.name}:${PROXY_PORT}`, targets: [] };
}

async function connectOnwards({ dns, internet }: Network, host: string, port: number): Promise<Socket> {
  const address = isIP(host) ? host : dns.addressOf(host);
  if (!address) throw new Error(`No address for ${host}.`);
  return internet.connect(address, port);
}

function splice(client: Socket, upstream: Socket): void {
  client.on("close", () => upstream.destroy());
  upstream.on("error", () => client.destroy());
  client.pipe(upstream).pipe(client);
}

export async function startHttpProxy(network: Network, host: MockHost, { login }: ProxyOptions = {}) {
  const proxy = describe(host);
  const mayPass = ({ headers }: IncomingMessage): boolean =>
    !login || headers["proxy-authorization"] === `Basic ${btoa(login)}`;

  const server = createHttpServer((request, response) => {
    if (!mayPass(request)) return void response.writeHead(407).end();
    proxy.targets.push(request.url!);
    const forward = async (): Promise<void> => {
      const url = new URL(request.url!);
      const socket = await connectOnwards(network, url.hostname, Number(url.port || 80));
      const { "proxy-authorization": _, ...headers } = request.headers;
      const onward = httpRequest(url, { method: request.method, headers, createConnection: () => socket });
      const [answer] = await once(request.pipe(onward), "response");
      await pipeline(answer, response.writeHead(answer.statusCode, answer.headers));
    };
    forward().catch(() => response.destroy());
  });
  server.on("connect", (request, client: Socket, head) => {
    if (!mayPass(request)) return void client.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    proxy.targets.push(request.url!);
    const target = splitPort(request.url!);
    connectOnwards(network, target.host, Number(target.port)).then(
      (upstream) => {
        client.write("HTTP/1.1 200 Connection established\r\n\r\n");
        upstream.write(head);
        splice(client, upstream);
      },
      () => client.end("HTTP/1.1 502 Bad Gateway\r\n\r\n"),
    );
  });
  await host.listen(PROXY_PORT, server);
  return proxy;
}

const SOCKS = { version: 5, noLogin: 0, password: 2, noMethod: 255, ipv4: 1, name: 3, refused: 5 };

export async function startSocksProxy(network: Network, host: MockHost, { login, tls }: ProxyOptions = {}) {
  const proxy = describe(host);

  async function serve(client: Socket): Promise<unknown> {
    const read = async (size: number): Promise<Buffer> => {
      for (;;) {
        const bytes = size === 0 ? Buffer.alloc(0) : client.read(size);
        if (bytes) return bytes;
        await once(client, "readable");
      }
    };
    const readCounted = async (): Promise<Buffer> => read((await read(1)).readUInt8());
    const reply = (code: number): Buffer =>
      Buffer.from([SOCKS.version, code, 0, SOCKS.ipv4, 0, 0, 0, 0, 0, 0]);

    await read(1);
    const method = login ? SOCKS.password : SOCKS.noLogin;
    if (!(await readCounted()).includes(method))
      return client.end(Buffer.from([SOCKS.version, SOCKS.noMethod]));
    client.write(Buffer.from([SOCKS.version, method]));
    if (login) {
      await read(1);
      const given = [await readCounted(), await readCounted()].join(":");
      if (given !== login) return client.end(Buffer.from([1, 1]));
      client.write(Buffer.from([1, 0]));
    }

    const kind = (await read(4))[3];
    const target =
      kind === SOCKS.name
        ? String(await readCounted())
        : ipaddr.fromByteArray([...(await read(kind === SOCKS.ipv4 ? 4 : 16))]).toString();
    const port = (await read(2)).readUInt16BE();
    proxy.targets.push(`${target.includes(":") ? `[${target}]` : target}:${port}`);
    const upstream = await connectOnwards(network, target, port).catch(() => undefined);
    if (!upstream) return client.end(reply(SOCKS.refused));
    client.write(reply(0));
    return splice(client, upstream);
  }

  const onClient = (client: Socket): void => {
    serve(client.on("error", () => client.destroy())).catch(() => client.destroy());
  };
  const options = { ...host.identity, allowHalfOpen: true };
  await host.listen(PROXY_PORT, tls ? createTlsServer(options, onClient) : createServer(options, onClient));
  return proxy;
}
