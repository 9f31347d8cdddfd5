/** Looks names up on sandboxes' behalf, in the host's hosts file and then in DNS, and remembers them for their TTL. */
import { Resolver as DnsClient } from "node:dns/promises";
import { readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import type { Answer } from "dns-packet";
import { LRUCache } from "lru-cache";
import { hasCode } from "../errors.ts";
import { type Address, parseAddress, parseName } from "./names.ts";

export interface Resolution {
  /** Of one family. Empty if the name has no address. */
  addresses: Address[];
  exists: boolean;
  expiresAt: number;
}

const MAX_TTL_S = 3600;
const NEGATIVE_TTL_S = 5;
const HOSTS_TTL_S = 1;
/** Node does not tell the TTL of records other than addresses. */
const OTHER_TTL_S = 30;
const MAX_ADDRESSES = 16;

export class Resolver {
  readonly #client = new DnsClient({ timeout: 2000, tries: 2 });
  readonly #cache = new LRUCache<string, Resolution>({ maxSize: 10_000, sizeCalculation: () => 1 });
  readonly #underWay = new Map<string, Promise<Resolution>>();
  readonly #hostsFile: string | undefined;
  #hosts = { names: new Map<string, Address[]>(), expiresAt: 0 };

  /** With no servers, it asks those in resolv.conf. */
  constructor(servers: string[], hostsFile?: string) {
    if (servers.length > 0) this.#client.setServers(servers);
    this.#hostsFile = hostsFile;
  }

  /** Rejects if no server gives an answer. */
  resolve(name: string): Promise<Resolution> {
    const known = this.#fromHostsFile(name) ?? this.#cache.get(name);
    if (known && known.expiresAt > Date.now()) return Promise.resolve(known);
    let lookup = this.#underWay.get(name);
    if (!lookup) {
      lookup = this.#lookUp(name).finally(() => this.#underWay.delete(name));
      this.#underWay.set(name, lookup);
    }
    return lookup;
  }

  /** The records of other types that programs need. The rest, such as HTTPS, could steer a client around the gate's checks. */
  async records(name: string, type: string): Promise<Answer[]> {
    const client = this.#client;
    const as = (all: unknown[]): Answer[] =>
      all.map((data) => ({ name, type, ttl: OTHER_TTL_S, data }) as Answer);
    try {
      if (type === "TXT") return as(await client.resolveTxt(name));
      if (type === "CNAME") return as(await client.resolveCname(name));
      if (type === "NS") return as(await client.resolveNs(name));
      if (type === "MX")
        return as((await client.resolveMx(name)).map((mx) => ({ ...mx, preference: mx.priority })));
      if (type === "SRV")
        return as((await client.resolveSrv(name)).map((srv) => ({ ...srv, target: srv.name })));
    } catch (error) {
      if (!hasCode(error, "ENODATA", "ENOTFOUND")) throw error;
    }
    return [];
  }

  close(): void {
    this.#client.cancel();
  }

  async #lookUp(name: string): Promise<Resolution> {
    let resolution: Resolution = { addresses: [], exists: true, expiresAt: expiryAfter(NEGATIVE_TTL_S) };
    for (const method of hasIpv4()
      ? (["resolve4", "resolve6"] as const)
      : (["resolve6", "resolve4"] as const)) {
      const records = await this.#client[method](name, { ttl: true }).catch((error: unknown) => {
        if (!hasCode(error, "ENODATA", "ENOTFOUND")) throw error;
        resolution.exists = hasCode(error, "ENODATA");
        return [];
      });
      if (records.length > 0) {
        const addresses = records
          .slice(0, MAX_ADDRESSES)
          .flatMap(({ address }) => parseAddress(address) ?? []);
        const ttlS = Math.min(MAX_TTL_S, ...records.map(({ ttl }) => ttl));
        resolution = { addresses, exists: true, expiresAt: expiryAfter(ttlS) };
      }
      if (records.length > 0 || !resolution.exists) break;
    }
    this.#cache.set(name, resolution);
    return resolution;
  }

  #fromHostsFile(name: string): Resolution | undefined {
    if (this.#hostsFile && this.#hosts.expiresAt <= Date.now())
      this.#hosts = { names: readHosts(this.#hostsFile), expiresAt: expiryAfter(HOSTS_TTL_S) };
    const addresses = this.#hosts.names.get(name);
    return addresses && { addresses, exists: true, expiresAt: expiryAfter(HOSTS_TTL_S) };
  }
}

function expiryAfter(seconds: number): number {
  return Date.now() + seconds * 1000;
}

function hasIpv4(): boolean {
  return Object.values(networkInterfaces())
    .flat()
    .some((entry) => entry?.family === "IPv4" && !entry.internal);
}

function readHosts(path: string): Map<string, Address[]> {
  const names = new Map<string, Address[]>();
  let text = "";
  try {
    text = readFileSync(path, "utf8");
  } catch (error) {
    if (!hasCode(error, "ENOENT")) throw error;
  }
  for (const line of text.split("\n")) {
    const [first = "", ...aliases] = line.replace(/#.*/, "").trim().split(/\s+/);
    const address = parseAddress(first);
    for (const name of aliases.map(parseName))
      if (address && name) names.set(name, [...(names.get(name) ?? []), address]);
  }
  return names;
}
