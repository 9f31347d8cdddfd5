/** Connects to a team's S3 endpoint by the gate's rules. The address that was checked is the one that is dialled. */
import { once } from "node:events";
import { Agent, type ClientRequestArgs } from "node:http";
import { isIP } from "node:net";
import type { Duplex } from "node:stream";
import { connect as connectTls } from "node:tls";
import { callbackify } from "node:util";
import { GloveboxError } from "../errors.ts";
import type { RuleSet } from "../gate/charter.ts";
import { refusedChoice } from "../gate/detour.ts";
import { type Target, withDeadline } from "../gate/dialer.ts";
import { type Address, parseAddress, parseName, splitPort } from "../gate/names.ts";
import type { GateParts } from "../gate/parts.ts";
import { Policy, type Verdict } from "../gate/policy.ts";

const MAX_CONNECTIONS = 64;
const IDLE_MS = 15_000;
const HANDSHAKE_MS = 30_000;

export type Egress = Pick<GateParts, "fence" | "resolver" | "dialer" | "trust">;

type Connected = (error: Error | null, socket: Duplex) => void;

export class BucketEndpoint extends Agent {
  readonly #host: string;
  readonly #port: number;
  readonly #isSecure: boolean;
  readonly #egress: Egress;
  readonly #ruleSets: () => RuleSet[];

  /** Of `ruleSets`, only the team's ceiling counts. */
  constructor(url: URL, egress: Egress, ruleSets: () => RuleSet[]) {
    super({ keepAlive: true, maxSockets: MAX_CONNECTIONS, timeout: IDLE_MS });
    this.#isSecure = url.protocol === "https:";
    this.#host = splitPort(url.host).host;
    const defaultPort = this.#isSecure ? 443 : 80;
    this.#port = Number(url.port || defaultPort);
    this.#egress = egress;
    this.#ruleSets = ruleSets;
    Object.assign(this, { protocol: url.protocol, defaultPort });
  }

  /** Fails if the endpoint may not be reached now. A kept connection may be older than the team's ceiling. */
  async locate(): Promise<Target> {
    const { fence, resolver, dialer } = this.#egress;
    const [host, port] = [this.#host, this.#port];
    const [literal, name] = [parseAddress(host), parseName(host)];
    const policy = new Policy(this.#ruleSets());
    const byCeiling = (address?: Address | "hidden"): Verdict =>
      policy.judgeByCeilings({ name, address, port, isVouched: true });
    const refusal = (verdict: Verdict): GloveboxError => refusedChoice("S3 endpoint", host, verdict);

    let candidates = literal ? [literal] : [];
    if (name) {
      const isHidden = dialer.proxyResolves(name, port) && /\.(?!localhost$)[^.]+$/.test(name);
      const verdict = byCeiling(isHidden ? "hidden" : undefined);
      if (!verdict.isAllowed) throw refusal(verdict);
      if (isHidden) return { name, addresses: [], port };
      candidates = (await resolver.resolve(name).catch(() => undefined))?.addresses ?? [];
    }
    if (candidates.length === 0) throw new Error("its endpoint's name does not resolve");
    const verdicts = candidates.map((address) => fence.judge(address, port) ?? byCeiling(address));
    const addresses = candidates.filter((_address, index) => verdicts[index]!.isAllowed);
    if (addresses.length === 0) throw refusal(verdicts[0]!);
    return { name, addresses, port };
  }

  override createConnection(_options: ClientRequestArgs, done?: Connected): undefined {
    callbackify(() => this.#connect())(done!);
  }

  async #connect(): Promise<Duplex> {
    const { signal } = new AbortController();
    const { socket } = await this.#egress.dialer.dial(await this.locate(), { signal });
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
          secureContext: this.#egress.trust(),
          rejectUnauthorized: true,
        }),
      );
      await once(secure, "secureConnect");
      return secure;
    });
  }
}
