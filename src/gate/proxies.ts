/** Asking a proxy, over a connection that is open, for a tunnel to somewhere else. */
import type { Duplex } from "node:stream";
import { type Address } from "./names.ts";
import { readExactly } from "./read.ts";

export interface Login {
  username?: string | undefined;
  password?: string | undefined;
}

const MAX_REPLY_BYTES = 16 * 1024;
const SOCKS = { version: 5, noLogin: 0, password: 2, connect: 1, ipv4: 1, name: 3, ipv6: 4 };

function authorityOf(host: Address | string, port: number): string {
  return typeof host !== "string" && host.kind() === "ipv6"
    ? `[${String(host)}]:${port}`
    : `${String(host)}:${port}`;
}

export function basicLogin({ username = "", password = "" }: Login): string | undefined {
  return username || password
    ? `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}`
    : undefined;
}

export async function tunnelByHttp(
  proxy: Duplex,
  host: Address | string,
  port: number,
  login: Login,
): Promise<void> {
  const [authority, authorization] = [authorityOf(host, port), basicLogin(login)];
  const loginLine = authorization ? `Proxy-Authorization: ${authorization}\r\n` : "";
  proxy.write(`CONNECT ${authority} HTTP/1.1\r\nHost: ${authority}\r\n${loginLine}\r\n`);
  let reply = "";
  while (!reply.endsWith("\r\n\r\n") && reply.length < MAX_REPLY_BYTES)
    reply += (await readExactly(proxy, 1)).toString("latin1");
  const status = /^HTTP\/1\.\d (\d{3})/.exec(reply)?.[1];
  if (!status?.startsWith("2") || !reply.endsWith("\r\n\r\n"))
    throw new Error(status ? `the proxy answered ${status}` : "the proxy does not speak HTTP");
}

export async function tunnelBySocks(
  proxy: Duplex,
  host: Address | string,
  port: number,
  login: Login,
): Promise<void> {
  const counted = (text = ""): Buffer =>
    Buffer.concat([Buffer.of(Buffer.byteLength(text)), Buffer.from(text)]);
  const methods = login.username || login.password ? [SOCKS.noLogin, SOCKS.password] : [SOCKS.noLogin];
  proxy.write(Buffer.of(SOCKS.version, methods.length, ...methods));
  const [version, method = -1] = await readExactly(proxy, 2);
  if (version !== SOCKS.version) throw new Error("the proxy does not speak SOCKS5");
  if (!methods.includes(method)) throw new Error("the proxy wants a login");
  if (method === SOCKS.password) {
    proxy.write(Buffer.concat([Buffer.of(1), counted(login.username), counted(login.password)]));
    if ((await readExactly(proxy, 2))[1] !== 0) throw new Error("the proxy refused the login");
  }

  const destination =
    typeof host === "string" ? [SOCKS.name, ...counted(host)] : [SOCKS[host.kind()], ...host.toByteArray()];
  proxy.write(Buffer.of(SOCKS.version, SOCKS.connect, 0, ...destination, port >> 8, port & 0xff));
  const [, status, , addressType] = await readExactly(proxy, 4);
  if (status !== 0) throw new Error(`the proxy answered with SOCKS error ${status}`);
  // The address and port that the proxy bound, which are of no use here.
  const addressSize =
    addressType === SOCKS.name ? (await readExactly(proxy, 1))[0]! : addressType === SOCKS.ipv6 ? 16 : 4;
  await readExactly(proxy, addressSize + 2);
}
