/** The addresses that only the operator can open: the host's own, and all that are not on the public internet. */
import { networkInterfaces } from "node:os";
import ipaddr from "ipaddr.js";
import { type Address, parseAddress } from "./names.ts";
import type { Verdict } from "./policy.ts";
import {
  coversAddress,
  coversName,
  coversPort,
  isByName,
  parseAddressRule,
  parseRule,
  type Rule,
} from "./rule.ts";

const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");
/** Azure's machines reach their own platform at this address, although it is a public one. */
const AZURE_PLATFORM = "168.63.129.16";
const OWN_ADDRESSES_TTL_MS = 1000;

const RANGE_NAMES: Record<string, string> = {
  private: "private address",
  uniqueLocal: "private address",
  linkLocal: "link-local address",
  carrierGradeNat: "shared address",
};

const OWN_ADDRESS = "the host's own address";
export const OWN_API = "the Glovebox API";
export const LOCAL_NAME = "local name";

export interface FenceOptions {
  allowPrivate: string[];
  /** `host:port` of each mirror. The operator chose them, so they are open wherever they are. */
  mirrors: string[];
  /** The server's own, which no setting opens. */
  ownPorts: ReadonlySet<number>;
}

export class Fence {
  readonly #openings: Rule[];
  readonly #ownPorts: ReadonlySet<number>;
  #own = { addresses: new Set<string>(), at: -Infinity };

  constructor({ allowPrivate, mirrors, ownPorts }: FenceOptions) {
    this.#openings = [...allowPrivate.map(parseAddressRule), ...mirrors.map(parseRule)];
    this.#ownPorts = ownPorts;
  }

  /** A refusal, or nothing. `name` must be known to resolve to the address. */
  judge(address: Address, port: number, name?: string, isOwn = this.#isOwn(address)): Verdict | undefined {
    if (!isOwn && isPublic(address)) return undefined;
    if (isOwn && this.#ownPorts.has(port)) return closed(OWN_API);
    if (this.#isOpened(address, port, name)) return undefined;
    return closed(isOwn ? OWN_ADDRESS : (RANGE_NAMES[address.range()] ?? "reserved address"));
  }

  /** The same for a host that the operator has opened in another way. */
  judgeOpened(address: Address, port: number, isOwn = this.#isOwn(address)): Verdict | undefined {
    return isOwn && this.#ownPorts.has(port) ? closed(OWN_API) : undefined;
  }

  #isOpened(address: Address, port: number, name?: string): boolean {
    return this.#openings.some(
      (rule) =>
        coversPort(rule, port) &&
        (isByName(rule) ? name !== undefined && coversName(rule, name) : coversAddress(rule, address)),
    );
  }

  /** Whether a DNS answer may show the address. A loopback one would lead the sandbox to itself. */
  mayShow(address: Address): boolean {
    if (isLoopback(address)) return false;
    if (isPublic(address) && !this.#isOwn(address)) return true;
    return this.#openings.some((rule) => coversAddress(rule, address));
  }

  #isOwn(address: Address): boolean {
    if (performance.now() - this.#own.at > OWN_ADDRESSES_TTL_MS) {
      const interfaces = Object.values(networkInterfaces()).flat();
      const addresses = interfaces.map((entry) => String(entry && parseAddress(entry.address)));
      this.#own = { addresses: new Set(addresses), at: performance.now() };
    }
    return isLoopback(address) || this.#own.addresses.has(address.toString());
  }
}

export function isPublic(address: Address): boolean {
  if (address.range() !== "unicast") return false;
  return address.kind() === "ipv6" ? address.match(GLOBAL_IPV6) : address.toString() !== AZURE_PLATFORM;
}

/** Linux takes the unspecified address for loopback. */
function isLoopback(address: Address): boolean {
  return ["loopback", "unspecified"].includes(address.range());
}

export function closed(rule: string): Verdict {
  return { isAllowed: false, rule, owner: "operator" };
}
