/** Teams' named network policies, and what each is attached to. A team's changes take turns. */
import { EventEmitter } from "node:events";
import { GloveboxError } from "../errors.ts";
import type { Limits } from "../gate/charter.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { rowsOf } from "../store/rows.ts";
import type { Store } from "../store/store.ts";
import { Turns } from "../turns.ts";
import { type Actor, requireOperator } from "./actor.ts";

const MAX_POLICIES = 256;
/** To a team, or to one template. Every connection is held against each. */
const MAX_ATTACHED = 8;

export interface PolicyContent {
  allowOut: string[];
  denyOut: string[];
  limits: Limits;
}

export interface NamedPolicy extends PolicyContent {
  name: string;
  /** It binds every sandbox of the team. */
  isCeiling: boolean;
  /** Sandboxes that are created from these get it. */
  templates: string[];
}

export class Policies extends EventEmitter<{ change: [teamId: string] }> {
  readonly #store: Store;
  readonly #ledger: Ledger;
  /** By team, then by name. */
  readonly #policies = new Map<string, Map<string, NamedPolicy>>();
  readonly #turns = new Turns<string>();

  constructor(store: Store, ledger: Ledger) {
    super();
    this.#store = store;
    this.#ledger = ledger;
  }

  async load(teamId?: string): Promise<void> {
    const rows = await this.#store.read(rowsOf(this.#store, "policies", teamId));
    if (teamId) this.#policies.delete(teamId);
    for (const { team_id, name, policy } of rows)
      this.#ofTeam(team_id).set(name, JSON.parse(policy) as NamedPolicy);
    if (teamId) this.emit("change", teamId);
  }

  list(teamId: string): NamedPolicy[] {
    return [...this.#ofTeam(teamId).values()];
  }

  find(teamId: string, name: string): NamedPolicy | undefined {
    return this.#ofTeam(teamId).get(name);
  }

  get(teamId: string, name: string): NamedPolicy {
    const policy = this.find(teamId, name);
    if (policy) return policy;
    throw new GloveboxError(
      "not_found",
      `The policy "${name}" was not found. "glovebox policy ls" lists them.`,
    );
  }

  set(actor: Actor, name: string, content: PolicyContent): Promise<NamedPolicy> {
    return this.#save(actor, () => {
      const current = this.find(actor.teamId, name);
      if (current?.isCeiling) requireOperator(actor, "change a team's ceiling");
      if (!current && this.#ofTeam(actor.teamId).size >= MAX_POLICIES)
        throw new GloveboxError(
          "invalid_argument",
          `A team may have ${MAX_POLICIES} policies. Delete one first.`,
        );
      return { name, isCeiling: false, templates: [], ...current, ...content };
    });
  }

  setCeiling(actor: Actor, name: string, isCeiling: boolean): Promise<NamedPolicy> {
    requireOperator(actor, "change a team's ceiling");
    return this.#save(actor, () => ({ ...this.get(actor.teamId, name), isCeiling }));
  }

  setAttached(actor: Actor, name: string, template: string, isAttached: boolean): Promise<NamedPolicy> {
    return this.#save(actor, () => {
      const policy = this.get(actor.teamId, name);
      const others = policy.templates.filter((other) => other !== template);
      return { ...policy, templates: isAttached ? [...others, template] : others };
    });
  }

  /** `countUsers` tells how many sandboxes and snapshots have it. */
  delete({ teamId, by }: Actor, name: string, countUsers: () => Promise<number>): Promise<void> {
    return this.#turns.take(teamId, async () => {
      const { isCeiling, templates } = this.get(teamId, name);
      const userCount = await countUsers();
      const uses = [
        isCeiling && "it is the team's ceiling",
        templates.length > 0 && `it is attached to ${templates.join(", ")}`,
        userCount > 0 && `${userCount} sandboxes or snapshots have it`,
      ].filter(Boolean);
      if (uses.length > 0)
        throw new GloveboxError(
          "in_use",
          `The policy "${name}" is in use: ${uses.join("; ")}. Detach it, or remove them, first.`,
        );
      const removal = this.#store.sql
        .deleteFrom("policies")
        .where("team_id", "=", teamId)
        .where("name", "=", name);
      await this.#ledger.commit({ teamId, by, type: "policy.deleted", data: { name } }, removal);
      this.#ofTeam(teamId).delete(name);
      this.emit("change", teamId);
    });
  }

  /** For a team that is being deleted. */
  async forget(teamId: string): Promise<void> {
    await this.#store.write(this.#store.sql.deleteFrom("policies").where("team_id", "=", teamId));
    this.#policies.delete(teamId);
  }

  #save({ teamId, by }: Actor, decide: () => NamedPolicy): Promise<NamedPolicy> {
    return this.#turns.take(teamId, async () => {
      const policy = decide();
      checkAttachments(
        policy,
        this.list(teamId).filter(({ name }) => name !== policy.name),
      );
      const row = { team_id: teamId, name: policy.name, policy: JSON.stringify(policy) };
      const upsert = this.#store.put("policies", row);
      await this.#ledger.commit({ teamId, by, type: "policy.set", data: policy }, upsert);
      this.#ofTeam(teamId).set(policy.name, policy);
      this.emit("change", teamId);
      return policy;
    });
  }

  #ofTeam(teamId: string): Map<string, NamedPolicy> {
    if (!this.#policies.has(teamId)) this.#policies.set(teamId, new Map());
    return this.#policies.get(teamId)!;
  }
}

function checkAttachments({ isCeiling, templates }: NamedPolicy, others: NamedPolicy[]): void {
  const rivals = [
    ...(isCeiling ? [others.filter((other) => other.isCeiling)] : []),
    ...templates.map((template) => others.filter((other) => other.templates.includes(template))),
  ];
  if (rivals.every(({ length }) => length < MAX_ATTACHED)) return;
  throw new GloveboxError(
    "invalid_argument",
    `A team or a template may have ${MAX_ATTACHED} policies attached. Detach one, or merge them.`,
  );
}
