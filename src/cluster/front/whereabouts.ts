/** Which host has a sandbox. */
import { hash } from "node:crypto";
import { type Compilable, sql } from "kysely";
import { LRUCache } from "lru-cache";
import { databaseUnavailable, onTheMove } from "../../errors.ts";
import { SANDBOX_ID } from "../../sandboxes/access-token.ts";
import type { Sandbox } from "../../sandboxes/sandbox.ts";
import { isUp } from "./fleet.ts";
import type { FrontParts } from "./parts.ts";

const MAX_REMEMBERED = 200_000;
const ASKING_MS = 2000;

/** A sandbox's record, as it was at one moment. */
export interface Located {
  sandbox: Sandbox;
  /** Null between two hosts. One that has ended keeps its last. */
  hostId: string | null;
  /** Fails its write if the record has changed since. */
  unchanged: Compilable;
}

export interface Address {
  id: string;
  teamId: string;
  hostId: string;
}

type Parts = Pick<FrontParts, "store" | "records" | "fleet" | "links" | "changes">;

export class Whereabouts {
  readonly #parts: Parts;
  readonly #remembered = new LRUCache<string, Address>({ max: MAX_REMEMBERED });

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** It may be out of date, which the host then says. */
  recall(id: string): Address | undefined {
    return this.#remembered.get(id);
  }

  remember(address: Address): void {
    this.#remembered.set(address.id, address);
  }

  forget(id: string): void {
    this.#remembered.delete(id);
  }

  /** By id or, given a team, by the name of one of its sandboxes that has not ended. */
  async find(reference: string, teamId?: string): Promise<Located | undefined> {
    if (SANDBOX_ID.test(reference)) return (await this.where(sql`id = ${reference}`))[0];
    if (teamId === undefined) return undefined;
    return (
      await this.where(sql`team_id = ${teamId} and name = ${reference.toLowerCase()} and state <> 'ended'`)
    )[0];
  }

  async where(condition: ReturnType<typeof sql>, limit = 1): Promise<Located[]> {
    const { store, records, changes } = this.#parts;
    const rows = await store.read(
      store.tables
        .selectFrom("sandboxes")
        .selectAll()
        .select(sql<string>`xmin::text`.as("version"))
        .where(sql<boolean>`${condition}`)
        .limit(limit),
    );
    // Its team's key may be newer than anything that this replica has heard of.
    if (rows.some(({ network }) => network.includes('"sealed"'))) await changes.catchUp();
    return rows.map((row) => ({
      sandbox: records.fromRow(row),
      hostId: row.host_id,
      unchanged: store.insist(
        sql`(select xmin::text from sandboxes where id = ${row.id}) = ${row.version}`,
        onTheMove("The sandbox"),
      ),
    }));
  }

  /** The ids of the disk volumes that the host has. */
  async disksOn(hostId: string): Promise<string[]> {
    const { store } = this.#parts;
    const rows = await store.read(
      store.tables
        .selectFrom("volumes")
        .select("id")
        .where("host_id", "=", hostId)
        .where("size_mib", "is not", null),
    );
    return rows.map(({ id }) => id);
  }

  /** For when the database is away. */
  async askAround(id: string): Promise<Address> {
    const { fleet, links } = this.#parts;
    const [sha256, signal] = [hash("sha256", id), AbortSignal.timeout(ASKING_MS)];
    const answers = fleet
      .hosts()
      .filter(isUp)
      .map(async (host) => {
        const found = await links.call<Omit<Address, "hostId">>(host, { name: "hasSandbox", sha256 }, signal);
        // A team's own host could say yes to another team's. It knows the id only if it has the sandbox.
        if (host.teamId && found.id !== id) throw databaseUnavailable();
        return { id, teamId: host.teamId ?? found.teamId, hostId: host.id };
      });
    const address = await Promise.any(answers).catch(() => Promise.reject(databaseUnavailable()));
    this.remember(address);
    return address;
  }
}
