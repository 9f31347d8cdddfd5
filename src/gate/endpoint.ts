/** Connects the server itself, by the gate's rules, to a host that a team chose. The address that was checked is the one that is dialled. */
import { once } from "node:events";
import { Agent, type ClientRequestArgs } from "node:http";
import { isIP } from "node:net";
import type { Duplex } from "node:stream";
import { connect as connectTls } from "node:tls";
import { callbackify } from "node:util";
import { GloveboxError } from "../errors.ts";
import type { RuleSet } from "./charter.ts";
import { refusedChoice } from "./detour.ts";
import { type Target, withDeadline } from "./dialer.ts";
import { type Address, isLocalName, parseAddress, parseName, splitPort } from "./names.ts";
import type { GateParts } from "./parts.ts";
import { Policy, type Verdict } from "./policy.ts";

const MAX_CONNECTIONS = 64;
const IDLE_MS = 15_000;
const HANDSHAKE_MS = 30_000;

export type Egress = Pick<GateParts, "fence" | "resolver" | "dialer" | "trust">;

export interface EndpointOptions {
  /** What errors call it, as in "S3 endpoint". */
  kind: string;
  egress: Egress;
  /** Of these, only the team's ceiling counts. */
  ruleSets: () => RuleSet[];
  /** The operator named it, so it may have a private address. */
  isOpened?: boolean;
}

type Connected = (error: Error | null, socket: Duplex) => void;

export class Endpoint extends Agent {
  readonly #host: string;
  readonly #port: number;
  readonly #isSecure: boolean;
  readonly #options: EndpointOptions;

  constructor(url: URL, options: EndpointOptions) {
    super({ keepAlive: true, maxSockets: MAX_CONNECTIONS, timeout: IDLE_MS });
    this.#isSecure = url.protocol === "https:";
    this.#host = splitPort(url.host).host;
    const defaultPort = this.#isSecure ? 443 : 80;
    this.#port = Number(url.port || defaultPort);
    this.#options = options;
    Object.assign(this, { protocol: url.protocol, defaultPort });
  }

  /** Fails if the endpoint may not be reached now. A kept connection may be older than the team's ceiling. */
  async locate(): Promise<Target> {
    const { kind, egress, ruleSets, isOpened } = this.#options;
    const { fence, resolver, dialer } = egress;
    const [host, port] = [this.#host, this.#port];
    const [literal, name] = [parseAddress(host), parseName(host)];
    const policy = new Policy(ruleSets());
    const byCeiling = (address?: Address | "hidden"): Verdict =>
      policy.judgeByCeilings({ name, address, port, isVouched: true });
    const refusal = (verdict: Verdict): GloveboxError => refusedChoice(kind, host, verdict);
    const byFence = (address: Address): Verdict | undefined =>
      isOpened ? fence.judgeOpened(address, port) : fence.judge(address, port);

    let candidates = literal ? [literal] : [];
    if (name) {
      const isHidden = dialer.proxyResolves(name, port) && !isLocalName(name);
      const verdict = byCeiling(isHidden ? "hidden" : undefined);
      if (!verdict.isAllowed) throw refusal(verdict);
      if (isHidden) return { name, addresses: [], port };
      candidates = (await resolver.resolve(name).catch(() => undefined))?.addresses ?? [];
    }
    if (candidates.length === 0) throw new Error("its endpoint's name does not resolve");
    const verdicts = candidates.map((address) => byFence(address) ?? byCeiling(address));
    const addresses = candidates.filter((_address, index) => verdicts[index]!.isAllowed);
    if (addresses.length === 0) throw refusal(verdicts[0]!);
    return { name, addresses, port, isOpened };
  }

  override createConnection(_options: ClientRequestArgs, done?: Connected): undefined {
    callbackify(() => this.#connect())(done!);
  }

  async #connect(): Promise<Duplex> {
    const { signal } = new AbortController();
    const { socket } = await this.#options.egress.dialer.dial(await this.locate(), { signal });
    // An idle connection that the endpoint has ended must leave the pool.
    socket.allowHalfOpen = false;
    if (!this.#isSecure) return socket;
    return withDeadline(HANDSHAKE_MS, signal, async (hold) => {
      const host = this.#host;
      const secure = hold(
        connectTls({
          socket: hold(socket),
          host,
          servername: isIP(host) ? undefined : host,
          secureContext: this.#options.egress.trust(),
          rejectUnauthorized: true,
        }),
      );
      await once(secure, "secureConnect");
      return secure;
    });
  }
}
