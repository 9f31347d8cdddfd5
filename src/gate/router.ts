/** Decides where a connection goes, from the address that the sandbox dialled and the name that it gave. */
import { type AddressBook, isInStandInRange } from "./address-book.ts";
import type { Dialer, Target } from "./dialer.ts";
import { closed, type Fence, LOCAL_NAME } from "./fence.ts";
import { type Address, isLocalName } from "./names.ts";
import type { Opening } from "./opening.ts";
import type { Destination, Policy, Verdict } from "./policy.ts";
import type { Resolver } from "./resolver.ts";

/** If the verdict allows it, every one of `addresses` has been checked. If not, the first is the one refused. */
export interface Route extends Target {
  isVouched: boolean;
  verdict: Verdict;
}

/** Servers on these tell sites apart by name, so a connection must state one to count as being for it. */
export const WEB_PORTS = [80, 443];

const MAX_ATTEMPTS = 4;

export interface RouterParts {
  book: AddressBook;
  fence: Fence;
  resolver: Resolver;
  dialer: Dialer;
}

export class Router {
  readonly #parts: RouterParts;
  readonly #policy: Policy;

  constructor(parts: RouterParts, policy: Policy) {
    this.#parts = parts;
    this.#policy = policy;
  }

  /**
   * Rejects if an allowed name does not resolve.
   * `needsProof` asks for a lookup to vouch for the stated name, even if the verdict does not rest on it.
   */
  async find(dialled: Address, port: number, opening: Opening, needsProof = false): Promise<Route> {
    const { book, fence } = this.#parts;
    const lookedUp = book.namesAt(dialled);
    const stated = opening.name;
    const isVouched = stated !== undefined || lookupVouches(opening, port);
    const names = stated === undefined ? lookedUp : [stated];

    // After a restart the book is empty, and programs still hold stand-ins.
    if (isInStandInRange(dialled) && !fence.mayShow(dialled) && names[0] !== undefined)
      return this.#toName(names[0], port, isVouched);

    for (const name of isVouched ? names.filter((candidate) => lookedUp.includes(candidate)) : []) {
      const route = this.#toAddresses([dialled], { name, port, isVouched });
      if (route.verdict.isAllowed) return route;
    }
    const byAddress = this.#toAddresses([dialled], { name: names[0], port, isVouched: false });
    if (stated === undefined) return byAddress;
    if (byAddress.verdict.isAllowed)
      return needsProof ? { ...byAddress, isVouched: await this.#resolvesTo(stated, dialled) } : byAddress;

    // An allowed name, sent to an address that is not known to be its own, is taken to its own.
    const byName = this.#policy.judge({ name: stated, port, isVouched: true });
    const restsOnName = byName.isAllowed && !this.#policy.judge({ port, isVouched: false }).isAllowed;
    return restsOnName && byAddress.verdict.owner !== "operator"
      ? this.#toName(stated, port, true)
      : byAddress;
  }

  judge(destination: Destination): Verdict {
    const { address, port } = destination;
    const name = this.provenName(destination);
    const refusal = typeof address === "object" && this.#parts.fence.judge(address, port, name);
    return refusal || this.#policy.judge({ ...destination, isTeamsWord: name === undefined });
  }

  /** The name, unless it is only the word of the sandbox or of its team's resolver. */
  provenName({ name, address, isVouched }: Destination): string | undefined {
    if (!isVouched || name === undefined) return undefined;
    return typeof address === "object" && this.#parts.book.isTeamsWord(name, address) ? undefined : name;
  }

  /** Whether the verdict could differ for another name at the same address. If so, every request is checked. */
  dependsOnName({ address, port }: Destination): boolean {
    return this.#policy.deniesNames || !this.judge({ address, port, isVouched: false }).isAllowed;
  }

  /** The verdict on a request that names `name`, on a connection that is already open. */
  judgeRequest(connected: Destination, name: string | undefined): Verdict {
    const { address } = connected;
    const isVouched =
      name !== undefined &&
      ((name === connected.name && connected.isVouched) ||
        (typeof address === "object" && this.#parts.book.namesAt(address).includes(name)));
    return this.judge({ ...connected, name, isVouched });
  }

  /** The other addresses of a route's name, for when the one that the sandbox chose does not answer. */
  async alternatives({ name, port, isVouched, addresses }: Route): Promise<Address[]> {
    if (name === undefined || !isVouched || addresses.length !== 1 || !this.#policy.mayResolve(name))
      return [];
    const all = (await this.#parts.resolver.resolve(name)).addresses;
    const others = all.filter((address) => String(address) !== String(addresses[0]));
    return this.#allowedOf(others, { name, port, isVouched });
  }

  async #toName(name: string, port: number, isVouched: boolean): Promise<Route> {
    const { book, dialer, resolver } = this.#parts;
    const isLeftToProxy = dialer.proxyResolves(name, port);
    const address = isLeftToProxy ? "hidden" : undefined;
    let verdict = this.#policy.judge({ name, address, port, isVouched });
    if (verdict.isAllowed && isLeftToProxy && isLocalName(name)) verdict = closed(LOCAL_NAME);
    if (!verdict.isAllowed || isLeftToProxy) return { name, addresses: [], port, isVouched, verdict };

    const { addresses } = await resolver.resolve(name);
    if (addresses.length === 0) throw new Error("the name has no address");
    for (const each of addresses) if (book.isTeamsWord(name, each)) book.note(name, each);
    return this.#toAddresses(addresses, { name, port, isVouched });
  }

  #toAddresses(candidates: Address[], destination: Omit<Destination, "address">): Route {
    const allowed = this.#allowedOf(candidates, destination);
    const addresses = allowed.length > 0 ? allowed : candidates;
    return { ...destination, addresses, verdict: this.judge({ ...destination, address: addresses[0] }) };
  }

  #allowedOf(addresses: Address[], destination: Omit<Destination, "address">): Address[] {
    return addresses
      .filter((address) => this.judge({ ...destination, address }).isAllowed)
      .slice(0, MAX_ATTEMPTS);
  }

  async #resolvesTo(name: string, address: Address): Promise<boolean> {
    if (!this.#policy.mayResolve(name)) return false;
    const resolution = await this.#parts.resolver.resolve(name).catch(() => undefined);
    return resolution?.addresses.some((candidate) => String(candidate) === String(address)) ?? false;
  }
}

/** Whether a connection that states no name may count as being for the name that the sandbox looked up. */
export function lookupVouches(opening: Opening, port: number): boolean {
  if (opening.kind === "http" || (opening.kind === "tls" && !opening.isReadable)) return false;
  return !WEB_PORTS.includes(port) || ["ssh", "h2c", "silent"].includes(opening.kind);
}
