/** Join tokens. A token's secret is derived from its id and the cluster's key, so it is stored nowhere. */
import { EventEmitter } from "node:events";
import type { JoinToken, JoinTokens } from "../../api/front.ts";
import { GloveboxError } from "../../errors.ts";
import { newId } from "../../ids.ts";
import { OPERATOR } from "../../ledger/events.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import { DEFAULT_TEAM, type Teams } from "../../teams/teams.ts";
import { deriveKey } from "../../teams/vault.ts";
import type { ReplicaOptions } from "../options.ts";
import type { Regions } from "../state/regions.ts";
import type { SharedStore } from "../state/store.ts";
import { provideRole } from "./roles.ts";
import { formatToken } from "./token-text.ts";

export interface TokenParts {
  store: SharedStore;
  ledger: Ledger;
  teams: Teams;
  regions: Regions;
  options: ReplicaOptions;
}

export class Tokens extends EventEmitter<{ change: [] }> implements JoinTokens {
  readonly #parts: TokenParts;
  #tokens: JoinToken[] = [];

  constructor(parts: TokenParts) {
    super();
    this.#parts = parts;
  }

  async load(): Promise<void> {
    const { store } = this.#parts;
    const rows = await store.read(store.tables.selectFrom("join_tokens").selectAll().orderBy("created_at"));
    this.#tokens = rows.map(({ id, team_id, region, created_at }) => ({
      id,
      teamId: team_id ?? undefined,
      region,
      createdAt: created_at,
    }));
    this.emit("change");
  }

  all(): JoinToken[] {
    return this.#tokens.filter(({ id }) => this.find(id));
  }

  /** A deleted team's tokens end with it. */
  find(id: string): JoinToken | undefined {
    const token = this.#tokens.find((each) => each.id === id);
    return token?.teamId && this.#parts.teams.get(token.teamId).status === "deleted" ? undefined : token;
  }

  keyOf({ id }: JoinToken): Buffer {
    return deriveKey(this.#parts.options.clusterKey, `join ${id}`);
  }

  async create({
    teamId,
    region = this.#parts.options.region,
  }: Parameters<JoinTokens["create"]>[0]): Promise<JoinToken & { secret: string }> {
    const { store, ledger, regions, options } = this.#parts;
    regions.checkKnown(region);
    if (teamId) await provideRole(store, options.clusterKey, teamId);
    const token = { id: newId("j"), teamId, region, createdAt: Date.now() };
    await ledger.commit(
      {
        teamId: this.#ledgerOf(token),
        by: OPERATOR,
        type: "join_token.created",
        data: { tokenId: token.id, region, forAllTeams: !teamId },
      },
      store.tables
        .insertInto("join_tokens")
        .values({ id: token.id, team_id: teamId ?? null, region, created_at: token.createdAt }),
    );
    await this.load();
    return { ...token, secret: formatToken(token.id, this.keyOf(token)) };
  }

  async revoke(id: string): Promise<void> {
    const { store, ledger } = this.#parts;
    const token = this.#tokens.find((each) => each.id === id);
    if (!token)
      throw new GloveboxError(
        "not_found",
        'There is no join token with that id. "glovebox host token ls" lists them.',
      );
    await ledger.commit(
      { teamId: this.#ledgerOf(token), by: OPERATOR, type: "join_token.revoked", data: { tokenId: id } },
      store.tables.deleteFrom("join_tokens").where("id", "=", id),
    );
    await this.load();
  }

  #ledgerOf({ teamId }: JoinToken): string {
    return teamId ?? this.#parts.teams.idOf(DEFAULT_TEAM)!;
  }
}
