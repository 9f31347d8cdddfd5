/**
 * A member's row, and the lease on it. It has a connection of its own, so that no backlog of writes delays a renewal,
 * and on that it also hears of changes.
 */
import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "pg";
import { configFor } from "../../store/postgres/connection.ts";
import { CHANNEL, STALL_LIMIT, WRITE_LOCK } from "./schema.ts";
import type { Identity } from "./store.ts";

export const RENEWAL_MS = { host: 2000, replica: 1000 };
/** A host that has not renewed its lease for this long is lost. */
export const HOST_LEASE_MS = 10_000;
const PATIENCE_MS = 4000;
const RETRY_MS = 250;

export interface Enrolment extends Identity {
  name: string;
  region: string;
  teamId?: string | undefined;
  address?: string | undefined;
}

/** Takes the row from any earlier process. */
export async function enrol(
  client: Client,
  { id, role, name, region, teamId, address, incarnation }: Enrolment,
): Promise<void> {
  await client.query(
    `BEGIN; SET LOCAL idle_in_transaction_session_timeout = '${STALL_LIMIT}'; SELECT pg_advisory_xact_lock(${WRITE_LOCK})`,
  );
  await client.query(
    `INSERT INTO members (id, role, name, region, team_id, address, incarnation, commits, state, is_settled, seen_at)
      VALUES ($1, $2, $3, $4, $5, $6, $7, 0, 'stopped', false, glovebox_now())
      ON CONFLICT (id) DO UPDATE SET name = $3, address = $6, via = NULL, incarnation = $7, commits = 0,
        state = 'stopped', is_settled = false, seen_at = glovebox_now()`,
    [id, role, name, region, teamId, address, incarnation],
  );
  await client.query("COMMIT");
}

interface Events {
  /** Something may have changed. */
  news: [];
  renewed: [];
  cutOff: [reason: unknown];
  /** It has been given up for lost. */
  dismissed: [];
}

export class Presence extends EventEmitter<Events> {
  /** What each renewal says of the member. */
  report: () => object | undefined = () => undefined;
  readonly #url: string;
  readonly #identity: Identity;
  readonly #closing = new AbortController();
  readonly #running: Promise<void>;
  #client: Client | undefined;
  #contact = { since: Infinity, last: -Infinity };

  constructor(url: string, identity: Identity) {
    super();
    this.#url = url;
    this.#identity = identity;
    this.#running = this.#run();
  }

  /** For how long its renewals have been going through. Others' silence means nothing if it is no longer than this. */
  get unbrokenMs(): number {
    const now = performance.now();
    return now - this.#contact.last > PATIENCE_MS ? 0 : Math.max(0, now - this.#contact.since);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    this.#client?.connection.stream.destroy();
    await this.#running;
  }

  async #run(): Promise<void> {
    const { signal } = this.#closing;
    while (!signal.aborted) {
      const patience = { query_timeout: PATIENCE_MS, connectionTimeoutMillis: PATIENCE_MS };
      const client = (this.#client = new Client({ ...configFor(this.#url), ...patience }));
      client.on("error", () => undefined).on("notification", () => this.emit("news"));
      try {
        await client.connect();
        await client.query(`SET synchronous_commit = off; LISTEN ${CHANNEL}`);
        this.emit("news");
        while (await this.#renew(client)) await sleep(RENEWAL_MS[this.#identity.role], undefined, { signal });
        return void this.emit("dismissed");
      } catch (error) {
        if (!signal.aborted && this.#contact.since < Infinity) this.emit("cutOff", error);
        this.#contact.since = Infinity;
      } finally {
        client.connection.stream.destroy();
      }
      await sleep(RETRY_MS, undefined, { signal }).catch(() => undefined);
    }
  }

  async #renew(client: Client): Promise<boolean> {
    const { rowCount } = await client.query(
      `UPDATE members SET seen_at = glovebox_now(), report = coalesce($3, report)
        WHERE id = $1 AND incarnation = $2 AND state <> 'lost'`,
      [this.#identity.id, this.#identity.incarnation, JSON.stringify(this.report())],
    );
    const now = performance.now();
    this.#contact = { since: this.unbrokenMs > 0 ? this.#contact.since : now, last: now };
    if (rowCount) this.emit("renewed");
    return Boolean(rowCount);
  }
}
