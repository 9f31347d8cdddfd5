/** Opens connections to what the router has checked: directly, or through the operator's and the team's proxies. */
import { once } from "node:events";
import { connect, isIP, type Socket } from "node:net";
import { connect as connectTls, type SecureContext } from "node:tls";
import { GloveboxError } from "../errors.ts";
import { TCP_FRAME_BYTES } from "../guest/protocol.ts";
import type { GateOptions } from "../options.ts";
import { borrowBuffer } from "../recycled-buffers.ts";
import type { EgressProxy } from "./charter.ts";
import { type Fence, isPublic } from "./fence.ts";
import { type Address, splitPort } from "./names.ts";
import { basicLogin, type Login, tunnelByHttp, tunnelBySocks } from "./proxies.ts";
import { coversAddress, coversName, coversPort, parseRule, type Rule } from "./rule.ts";

export interface Target {
  name?: string | undefined;
  /** Tried in turn. Empty if the proxy is to resolve the name. */
  addresses: Address[];
  port: number;
  /** The operator named it, so it may be the host's own. */
  isOpened?: boolean | undefined;
}

/** A team's proxy, and where it was found to be. */
export interface Detour {
  proxy: EgressProxy;
  target: Target;
}

export interface Upstream {
  socket: Socket;
  address: Address | "hidden";
  /** Set if the socket leads to an HTTP proxy that takes whole URLs. Most allow no tunnel to port 80. */
  forwardProxy?: { authorization: string | undefined };
}

export interface DialOptions {
  detour?: Detour | undefined;
  isPlainHttp?: boolean;
  signal: AbortSignal;
}

interface OperatorProxy extends Login {
  isSocks: boolean;
  host: string;
  port: number;
}

/** Every socket reads into this. By default Node reads 64 KiB at a time, each into a new buffer. */
const READ_BUFFER = Buffer.allocUnsafeSlow(TCP_FRAME_BYTES);
const LAST_ATTEMPT_MS = 30_000;
const EARLIER_ATTEMPT_MS = 4000;

export class Dialer {
  readonly #proxy: OperatorProxy | undefined;
  readonly #proxyDns: boolean;
  readonly #exceptions: Rule[];
  readonly #fence: Fence;
  readonly #trust: () => SecureContext;

  constructor(
    { proxy, proxyDns = false, proxyExcept = [] }: GateOptions,
    fence: Fence,
    trust: () => SecureContext,
  ) {
    if (proxyDns && !proxy)
      throw new GloveboxError(
        "misconfigured",
        "--proxy-dns needs a proxy. Add --proxy URL, or leave it out.",
      );
    this.#proxy = proxy === undefined ? undefined : parseProxy(proxy);
    this.#proxyDns = proxyDns;
    this.#exceptions = proxyExcept.map(parseRule);
    this.#fence = fence;
    this.#trust = trust;
  }

  /** With no port: on every port. */
  proxyResolves(name: string, port?: number): boolean {
    const isExcepted = (rule: Rule): boolean =>
      coversName(rule, name) && (port === undefined || coversPort(rule, port));
    return this.#proxyDns && !this.#exceptions.some(isExcepted);
  }

  async dial(target: Target, options: DialOptions): Promise<Upstream> {
    const { name, addresses } = target;
    const hosts = addresses.length > 0 ? addresses : [name!];
    for (let index = 0; ; index++) {
      const isLast = index === hosts.length - 1;
      try {
        return await withDeadline(isLast ? LAST_ATTEMPT_MS : EARLIER_ATTEMPT_MS, options.signal, (hold) =>
          this.#open(hosts[index]!, target, options, hold),
        );
      } catch (error) {
        if (isLast || options.signal.aborted) throw error;
      }
    }
  }

  async #open(
    host: Address | string,
    { name, port, isOpened }: Target,
    { detour, isPlainHttp, signal }: DialOptions,
    hold: Hold,
  ): Promise<Upstream> {
    const address = typeof host === "string" ? "hidden" : host;
    if (detour) {
      const toProxy = hold((await this.dial(detour.target, { signal })).socket);
      const socket = await this.#secureDetour(toProxy, detour.proxy, hold);
      await tunnelBySocks(socket, host, port, detour.proxy);
      return { socket, address };
    }
    const proxy = this.#proxy;
    if (!proxy || (typeof host !== "string" && this.#goesDirect(host, port, name))) {
      const socket = await openSocket(String(host), port, hold);
      // The list of the host's addresses leaves out interfaces that are down, and routes that make a range local.
      if (
        socket.localAddress === socket.remoteAddress &&
        (isOpened
          ? this.#fence.judgeOpened(host as Address, port, true)
          : this.#fence.judge(host as Address, port, name, true))
      )
        throw new Error("it is the host's own address");
      return { socket, address };
    }
    const socket = await openSocket(proxy.host, proxy.port, hold).catch((cause: unknown) => {
      throw new Error("the operator's proxy cannot be reached", { cause });
    });
    if (!proxy.isSocks && isPlainHttp && address === "hidden")
      return { socket, address, forwardProxy: { authorization: basicLogin(proxy) } };
    await (proxy.isSocks ? tunnelBySocks : tunnelByHttp)(socket, host, port, proxy);
    return { socket, address };
  }

  #goesDirect(address: Address, port: number, name: string | undefined): boolean {
    const isExcepted = (rule: Rule): boolean =>
      coversPort(rule, port) &&
      (coversAddress(rule, address) || (name !== undefined && coversName(rule, name)));
    return !isPublic(address) || this.#exceptions.some(isExcepted);
  }

  async #secureDetour(socket: Socket, { address, tls }: EgressProxy, hold: Hold): Promise<Socket> {
    if (!tls) return socket;
    const host = tls.serverName ?? splitPort(address).host;
    const trust = tls.caCert ? { ca: tls.caCert } : { secureContext: this.#trust() };
    const secure = hold(
      connectTls({
        socket,
        host,
        servername: isIP(host) ? undefined : host,
        rejectUnauthorized: true,
        ...trust,
      }),
    );
    await once(secure, "secureConnect");
    return secure;
  }
}

/** Ties a socket to an attempt, which destroys it unless it succeeds. */
type Hold = <Held extends Socket>(socket: Held) => Held;

export async function withDeadline<Result>(
  ms: number,
  signal: AbortSignal,
  attempt: (hold: Hold) => Promise<Result>,
): Promise<Result> {
  signal.throwIfAborted();
  const held: Socket[] = [];
  let failure: Error | undefined;
  const fail = (error: Error): void => {
    failure = error;
    for (const socket of held) socket.destroy(error);
  };
  const onAbort = (): void => fail(new Error("the sandbox gave up"));
  const timer = setTimeout(() => fail(new Error("it did not answer in time")), ms);
  signal.addEventListener("abort", onAbort);
  try {
    return await attempt((socket) => {
      held.push(socket.on("error", () => undefined));
      return failure ? socket.destroy(failure) : socket;
    });
  } catch (error) {
    for (const socket of held) socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", onAbort);
  }
}

async function openSocket(host: string, port: number, hold: Hold): Promise<Socket> {
  const socket: Socket = hold(
    connect({
      onread: { buffer: READ_BUFFER, callback: (size) => socket.push(copyOfRead(size)) },
      host,
      port,
      allowHalfOpen: true,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: 60_000,
    }),
  );
  await once(socket, "connect");
  return socket;
}

function copyOfRead(size: number): Buffer {
  const copy = borrowBuffer(size);
  READ_BUFFER.copy(copy, 0, 0, size);
  return copy;
}

function parseProxy(text: string): OperatorProxy {
  try {
    const url = new URL(text);
    const isSocks = url.protocol === "socks5:";
    if (!url.hostname || (!isSocks && url.protocol !== "http:")) throw new TypeError("the scheme is unknown");
    return {
      isSocks,
      host: splitPort(url.hostname).host,
      port: Number(url.port || (isSocks ? 1080 : 80)),
      username: decodeURIComponent(url.username),
      password: decodeURIComponent(url.password),
    };
  } catch {
    // The text and the parser's error may hold a password.
    throw new GloveboxError("misconfigured", "The proxy must be http://HOST:PORT or socks5://HOST:PORT.");
  }
}
