/** Teams and their API keys. Only a key's hash is kept; keys are random, so a fast hash is enough. */
import { hash, randomBytes } from "node:crypto";
import { EventEmitter } from "node:events";
import { GloveboxError, hasCode } from "../errors.ts";
import { newId } from "../ids.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Store } from "../store/store.ts";
import { Turns } from "../turns.ts";

const sha256 = (key: string): string => hash("sha256", key);

export interface Team {
  name: string;
  allowPublicPreviews: boolean;
  defaultLane?: string | undefined;
  /** No code of the team's starts in a lane with a weaker one. */
  minimumBoundary?: string | undefined;
}

/** What is absent stays, and null clears. */
export interface TeamChanges {
  allowPublicPreviews?: boolean | undefined;
  defaultLane?: string | null | undefined;
  minimumBoundary?: string | null | undefined;
}

export class Teams extends EventEmitter<{ change: [teamId: string] }> {
  readonly #store: Store;
  readonly #ledger: Ledger;
  /** Holds valid keys only, so wrong ones cannot grow it. */
  readonly #teamIdByKeyHash = new Map<string, string>();
  readonly #teams = new Map<string, Team>();
  readonly #changes = new Turns<string>();

  constructor(store: Store, ledger: Ledger) {
    super();
    this.#store = store;
    this.#ledger = ledger;
  }

  async load(): Promise<void> {
    for (const row of await this.#store.read(this.#store.sql.selectFrom("teams").selectAll()))
      this.#teams.set(row.id, {
        name: row.name,
        allowPublicPreviews: row.allows_public_previews === 1,
        defaultLane: row.default_lane ?? undefined,
        minimumBoundary: row.minimum_boundary ?? undefined,
      });
  }

  /** Resolves to the new team's id. */
  async create(name: string): Promise<string> {
    const id = newId("t");
    const insert = this.#store.sql.insertInto("teams").values({ id, name, created_at: Date.now() });
    await this.#ledger
      .commit({ teamId: id, type: "team.created", data: { name } }, insert)
      .catch((error: unknown) => {
        if (!hasCode(error, "already_exists")) throw error;
        throw new GloveboxError(
          "already_exists",
          `There is already a team named "${name}". Choose another name.`,
        );
      });
    this.#teams.set(id, { name, allowPublicPreviews: true });
    return id;
  }

  idOf(name: string): string | undefined {
    return [...this.#teams].find(([, team]) => team.name === name)?.[0];
  }

  get(teamId: string): Team {
    return this.#teams.get(teamId)!;
  }

  allowsPublicPreviews(teamId: string): boolean {
    return this.get(teamId).allowPublicPreviews;
  }

  change(teamId: string, changes: TeamChanges): Promise<void> {
    return this.#changes.take(teamId, async () => {
      const team = this.get(teamId);
      const {
        allowPublicPreviews = team.allowPublicPreviews,
        defaultLane = team.defaultLane ?? null,
        minimumBoundary = team.minimumBoundary ?? null,
      } = changes;
      const update = this.#store.sql
        .updateTable("teams")
        .set({
          allows_public_previews: Number(allowPublicPreviews),
          default_lane: defaultLane,
          minimum_boundary: minimumBoundary,
        })
        .where("id", "=", teamId);
      await this.#ledger.commit({ teamId, type: "team.changed", data: changes }, update);
      this.#teams.set(teamId, {
        ...team,
        allowPublicPreviews,
        defaultLane: defaultLane ?? undefined,
        minimumBoundary: minimumBoundary ?? undefined,
      });
      this.emit("change", teamId);
    });
  }

  /** Resolves to the key, which cannot be read again. Some E2B SDKs insist on this format. */
  async createKey(teamId: string): Promise<string> {
    const key = `e2b_${randomBytes(20).toString("hex")}`;
    const row = { id: newId("k"), team_id: teamId, sha256: sha256(key), created_at: Date.now() };
    const insert = this.#store.sql.insertInto("api_keys").values(row);
    await this.#ledger.commit({ teamId, type: "key.created", data: { keyId: row.id } }, insert);
    return key;
  }

  /** The id of the team that the key belongs to. */
  async authenticate(key: string): Promise<string | undefined> {
    const keyHash = sha256(key);
    if (!this.#teamIdByKeyHash.has(keyHash)) {
      const query = this.#store.sql.selectFrom("api_keys").select("team_id").where("sha256", "=", keyHash);
      for (const row of await this.#store.read(query)) this.#teamIdByKeyHash.set(keyHash, row.team_id);
    }
    return this.#teamIdByKeyHash.get(keyHash);
  }
}
