/** Sandboxes in the database. Each write is a transition, and commits with its event. */
import { type Selectable, type SelectQueryBuilder, sql } from "kysely";
import type { Ledger } from "../ledger/ledger.ts";
import type { Store } from "../store/store.ts";
import type { Tables } from "../store/tables.ts";
import type { Vault } from "../teams/vault.ts";
import { holdsCredentials, type Network, recordableEgress } from "./network.ts";
import type { Defaults, EndReason, Sandbox, State } from "./sandbox.ts";
import { type Transition, TRANSITIONS } from "./transitions.ts";

type Row = Selectable<Tables["sandboxes"]>;

const IDEMPOTENCY_LIFETIME_MS = 24 * 3600 * 1000;

export interface Idempotency {
  key: string;
  /** Of the request that the key first came with. */
  requestSha256: string;
}

export class Records {
  readonly #store: Store;
  readonly #ledger: Ledger;
  readonly #vault: Vault;

  constructor(store: Store, ledger: Ledger, vault: Vault) {
    this.#vault = vault;
    this.#store = store;
    this.#ledger = ledger;
  }

  /** Must come before a write of network settings that hold credentials. */
  prepareToSeal(teamId: string): Promise<void> {
    return this.#vault.prepare(teamId);
  }

  insert(sandbox: Sandbox, idempotency: Idempotency | undefined): Promise<void> {
    const { id, teamId, template, lane, resources, endAt } = sandbox;
    const insert = this.#store.insert("sandboxes", {
      ...changingColumns(sandbox, this.#vault),
      id,
      team_id: teamId,
      template,
      image_id: sandbox.imageId,
      lane,
      disk_mib: resources.diskMiB,
      access_token: sandbox.accessToken,
      metadata: JSON.stringify(sandbox.metadata),
      idempotency_key: idempotency?.key ?? null,
      request_sha256: idempotency?.requestSha256 ?? null,
      started_at: sandbox.startedAt,
    });
    const data = { template, lane, ...resources, endAt, network: recordableEgress(sandbox.network) };
    return this.#ledger.commit({ teamId, sandboxId: id, type: TRANSITIONS.create.event, data }, insert);
  }

  /** `sandbox` is what the transition leads to. */
  update(sandbox: Sandbox, transition: Transition, data: object): Promise<void> {
    const { from, event } = TRANSITIONS[transition];
    const update = this.#store.sql
      .updateTable("sandboxes")
      .set(changingColumns(sandbox, this.#vault))
      .where("id", "=", sandbox.id)
      .where("state", "in", from);
    return this.#ledger.commit({ teamId: sandbox.teamId, sandboxId: sandbox.id, type: event, data }, update);
  }

  async find(id: string): Promise<Sandbox | undefined> {
    const [row] = await this.#store.read(this.#all().where("id", "=", id));
    return row && fromRow(row, this.#vault);
  }

  /** A key that is a day old is released, and not found. */
  async findByIdempotencyKey(
    teamId: string,
    key: string,
  ): Promise<{ sandbox: Sandbox; requestSha256: string } | undefined> {
    const [row] = await this.#store.read(
      this.#all().where("team_id", "=", teamId).where("idempotency_key", "=", key),
    );
    if (!row) return undefined;
    if (row.started_at > Date.now() - IDEMPOTENCY_LIFETIME_MS)
      return { sandbox: fromRow(row, this.#vault), requestSha256: row.request_sha256! };
    const released = { idempotency_key: null, request_sha256: null };
    await this.#store.write(this.#store.sql.updateTable("sandboxes").set(released).where("id", "=", row.id));
    return undefined;
  }

  async notEnded(): Promise<Sandbox[]> {
    // A literal, so that the partial index applies.
    const rows = await this.#store.read(
      this.#all().where("state", "<>", sql.lit("ended")).orderBy("started_at"),
    );
    return rows.map((row) => fromRow(row, this.#vault));
  }

  #all(): SelectQueryBuilder<Tables, "sandboxes", Row> {
    return this.#store.sql.selectFrom("sandboxes").selectAll();
  }
}

type ChangingColumn = "state" | "cpu_count" | "memory_mib" | "defaults" | "network" | "end_at" | "end_reason";

function changingColumns(sandbox: Sandbox, vault: Vault): Pick<Row, ChangingColumn> {
  const { state, resources, defaults, endAt, endReason } = sandbox;
  return {
    state,
    cpu_count: resources.cpuCount,
    memory_mib: resources.memoryMiB,
    // Variables often hold credentials, and an ended sandbox has no use for them.
    defaults: JSON.stringify(state === "ended" ? { ...defaults, env: {} } : defaults),
    network: storedNetwork(sandbox, vault),
    end_at: endAt,
    end_reason: endReason ?? null,
  };
}

function storedNetwork({ id, teamId, state, network }: Sandbox, vault: Vault): string {
  const { headerRules, egressProxy, ...open } = network;
  if (state === "ended" || !holdsCredentials(network)) return JSON.stringify(open);
  return JSON.stringify({
    ...open,
    sealed: vault.seal(teamId, id, JSON.stringify({ headerRules, egressProxy })),
  });
}

function networkFrom({ id, team_id, network }: Row, vault: Vault): Network {
  const { sealed, ...open } = JSON.parse(network) as Network & { sealed?: string };
  return sealed ? { ...open, ...(JSON.parse(vault.unseal(team_id, id, sealed)) as Network) } : open;
}

function fromRow(row: Row, vault: Vault): Sandbox {
  return {
    id: row.id,
    teamId: row.team_id,
    state: row.state as State,
    template: row.template,
    imageId: row.image_id,
    lane: row.lane,
    resources: { cpuCount: row.cpu_count, memoryMiB: row.memory_mib, diskMiB: row.disk_mib },
    accessToken: row.access_token,
    metadata: JSON.parse(row.metadata) as Record<string, string>,
    defaults: JSON.parse(row.defaults) as Defaults,
    network: networkFrom(row, vault),
    startedAt: row.started_at,
    endAt: row.end_at,
    endReason: (row.end_reason ?? undefined) as EndReason | undefined,
  };
}
