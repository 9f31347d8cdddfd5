/** What the gate has told one sandbox about names, so that it can tell which name a connection is meant for. */
import { hash } from "node:crypto";
import ipaddr from "ipaddr.js";
import type { Address } from "./names.ts";

/** Set aside for benchmarks, so no real host has an address in it. */
const STAND_INS = ipaddr.parseCIDR("198.18.0.0/15");
const STAND_IN_COUNT = 2 ** 17;

const MAX_ADDRESSES = 2048;
const MAX_NAMES_PER_ADDRESS = 64;
/** Programs keep an answer longer than its TTL, but an address may in time pass to another owner. */
const LIFETIME_MS = 2 * 3600 * 1000;

interface Entry {
  at: number;
  /** Only a resolver that the team chose has given this answer. */
  isTeamsWord: boolean;
}

export function isInStandInRange(address: Address): boolean {
  return address.kind() === "ipv4" && address.match(STAND_INS);
}

export class AddressBook {
  /** By address, oldest first: the names that were answered with it, oldest first. */
  readonly #entries = new Map<string, Map<string, Entry>>();

  note(name: string, address: Address, isTeamsWord = false): void {
    const key = address.toString();
    const names = this.#entries.get(key) ?? new Map<string, Entry>();
    const entry = { at: Date.now(), isTeamsWord: isTeamsWord && names.get(name)?.isTeamsWord !== false };
    putLast(names, name, entry, MAX_NAMES_PER_ADDRESS);
    putLast(this.#entries, key, names, MAX_ADDRESSES);
  }

  /** An address that means this name and no other, for a name whose real address the sandbox does not get. */
  standInFor(name: string): { address: Address; isNew: boolean } {
    for (let index = hash("sha256", name, "buffer").readUInt32BE(); ; index++) {
      const offset = index % STAND_IN_COUNT;
      const address = new ipaddr.IPv4([198, 18 + (offset >> 16), (offset >> 8) & 0xff, offset & 0xff]);
      const names = this.#entries.get(address.toString());
      if (names && !names.has(name)) continue;
      this.note(name, address);
      return { address, isNew: !names };
    }
  }

  isTeamsWord(name: string, address: Address): boolean {
    return this.#entries.get(address.toString())?.get(name)?.isTeamsWord ?? false;
  }

  /** Newest first. */
  namesAt(address: Address): string[] {
    const entries = [...(this.#entries.get(address.toString()) ?? [])];
    const since = isInStandInRange(address) ? 0 : Date.now() - LIFETIME_MS;
    return entries.flatMap(([name, { at }]) => (at > since ? [name] : [])).toReversed();
  }
}

function putLast<Value>(map: Map<string, Value>, key: string, value: Value, maxSize: number): void {
  map.delete(key);
  map.set(key, value);
  if (map.size > maxSize) map.delete(map.keys().next().value!);
}
