/** Each team's append-only list of what happened. */
import { type Compilable, sql } from "kysely";
import type { Logger } from "pino";
import type { Store } from "../store/store.ts";
import { sealEvents } from "./chain.ts";

export type EventType =
  | "team.created"
  | "team.changed"
  | "key.created"
  | `secret.${"created" | "updated" | "deleted" | "used"}`
  | `policy.${"set" | "deleted"}`
  | "sandbox.created"
  | "sandbox.timeout_set"
  | "sandbox.resized"
  | "sandbox.network_set"
  | "sandbox.previews_set"
  | "sandbox.link_added"
  | "sandbox.link_revoked"
  | "sandbox.services_set"
  | "sandbox.paused"
  | "sandbox.resumed"
  | "sandbox.rolled_back"
  | "sandbox.snapshot_taken"
  | "sandbox.forked"
  | "sandbox.ended"
  | "service.not_started"
  | `snapshot.${"imported" | "exported" | "deleted"}`
  | `template.${"tagged" | "untagged" | "published" | "unpublished" | "lane_set" | "deleted"}`
  | `build.${"started" | "step_started" | "finished"}`
  | "image.pulled"
  | "pool.set"
  | `volume.${"created" | "deleted"}`
  | `network.${"opened" | "connection" | "request_refused" | "lookup_refused" | "more_refusals"}`
  | "command.started";

export interface NewEvent {
  teamId: string;
  sandboxId?: string;
  type: EventType;
  data: object;
}

export interface StoredEvent {
  type: string;
  at: number;
  data: unknown;
}

/** Leaves time for the commit within the 100 ms that a crash may lose. */
const GROUP_DELAY_MS = 50;
const SEAL_DELAY_MS = 1000;
const SCAN_BATCH = 1000;

export class Ledger {
  readonly #store: Store;
  readonly #log: Logger;
  readonly #group: (NewEvent & { at: number })[] = [];
  #groupTimer: NodeJS.Timeout | undefined;
  #sealTimer: NodeJS.Timeout | undefined;
  #sealing: Promise<void> = Promise.resolve();

  constructor(store: Store, log: Logger) {
    this.#store = store;
    this.#log = log;
    this.#sealSoon();
  }

  /** Commits a change of state together with its event. */
  async commit(event: NewEvent, ...changes: Compilable[]): Promise<void> {
    this.#flush();
    await this.#store.write(...changes, this.#insert({ ...event, at: Date.now() }));
    this.#sealSoon();
  }

  /** For frequent events that no state depends on. They are committed in groups. */
  note(event: NewEvent): void {
    this.#group.push({ ...event, at: Date.now() });
    this.#groupTimer ??= setTimeout(() => this.#flush(), GROUP_DELAY_MS);
  }

  /** Oldest first. */
  async ofSandbox(sandboxId: string, skip: number, limit: number, since = 0): Promise<StoredEvent[]> {
    this.#flush();
    const rows = await this.#store.read(
      this.#store.sql
        .selectFrom("events")
        .select(["type", "at", "data"])
        .where("sandbox_id", "=", sandboxId)
        .where("at", ">=", since)
        .orderBy("id")
        .limit(limit)
        .offset(skip),
    );
    return rows.map(({ type, at, data }) => ({ type, at, data: JSON.parse(data) as unknown }));
  }

  /** The data of each of a sandbox's events of these types, oldest first. */
  async *dataOf(sandboxId: string, types: readonly EventType[]): AsyncGenerator {
    this.#flush();
    const events = this.#store.sql
      .selectFrom("events")
      .select(["id", "data"])
      .where("sandbox_id", "=", sandboxId);
    for (let after = 0; ;) {
      const rows = await this.#store.read(
        events.where("id", ">", after).where("type", "in", types).orderBy("id").limit(SCAN_BATCH),
      );
      for (const { data } of rows) yield JSON.parse(data);
      if (rows.length < SCAN_BATCH) return;
      after = rows.at(-1)!.id;
    }
  }

  /** What a sandbox's closed connections carried, in both directions together. */
  async networkBytesOf(sandboxId: string): Promise<number> {
    const [row] = await this.#store.read(
      this.#store.sql
        .selectFrom("events")
        .select(sql<number | null>`sum((data ->> 'sentBytes') + (data ->> 'receivedBytes'))`.as("bytes"))
        .where("sandbox_id", "=", sandboxId)
        .where("type", "=", "network.connection"),
    );
    return row?.bytes ?? 0;
  }

  async close(): Promise<void> {
    this.#flush();
    await this.#seal();
  }

  #insert({ teamId, sandboxId, type, at, data }: NewEvent & { at: number }): Compilable {
    const row = { team_id: teamId, sandbox_id: sandboxId ?? null, type, at, data: JSON.stringify(data) };
    return this.#store.insert("events", row);
  }

  #flush(): void {
    clearTimeout(this.#groupTimer);
    this.#groupTimer = undefined;
    const events = this.#group.splice(0);
    if (events.length === 0) return;
    this.#store
      .write(...events.map((event) => this.#insert(event)))
      .catch((error: unknown) =>
        this.#log.error({ err: error, lost: events.length }, "could not record events"),
      );
    this.#sealSoon();
  }

  #sealSoon(): void {
    this.#sealTimer ??= setTimeout(() => void this.#seal(), SEAL_DELAY_MS).unref();
  }

  #seal(): Promise<void> {
    clearTimeout(this.#sealTimer);
    this.#sealTimer = undefined;
    this.#sealing = this.#sealing
      .then(() => sealEvents(this.#store))
      .catch((error: unknown) => this.#log.error({ err: error }, "could not seal events"));
    return this.#sealing;
  }
}
