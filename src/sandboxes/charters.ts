/** Turns a sandbox's own network settings and its team's policies and secrets into the gate's charter. */
import { ALL_TRAFFIC } from "../e2b-constants.ts";
import { GloveboxError, invalid } from "../errors.ts";
import type { Charter, Limits, Owner, Rehearsal, RuleSet, Secret } from "../gate/charter.ts";
import { referencesIn, SECRET_REFERENCE } from "../gate/credentials.ts";
import { Policy } from "../gate/policy.ts";
import { isByName, parseRule } from "../gate/rule.ts";
import type { Release } from "../holds.ts";
import type { NamedPolicy, Policies } from "../teams/policies.ts";
import { placeholderOf, type Secrets, type StoredSecret } from "../teams/secrets.ts";
import { isGone, type Teams } from "../teams/teams.ts";
import type { Budgets } from "../usage/budgets.ts";
import type { Egress, EgressRules } from "./network.ts";

const MAX_SECRETS_PER_SANDBOX = 64;

/** What a sandbox may use besides the secrets that it was created with. */
export interface LentSecrets {
  /** The lender's own. */
  secrets: Secret[];
  /** The team's. */
  secretIds: string[];
}

interface Parts {
  policies: Policies;
  secrets: Secrets;
  teams: Teams;
  budgets: Budgets;
}

export class Charters {
  readonly #teams: Teams;
  readonly #budgets: Budgets;
  readonly #policies: Policies;
  readonly #secrets: Secrets;
  readonly #listeners = new Set<(teamId: string) => void>();
  /** By sandbox. They are never written down. */
  readonly #lent = new Map<string, LentSecrets>();
  /** By team. Nor are these. */
  readonly #rehearsals = new Map<string, Rehearsal>();

  constructor({ policies, secrets, teams, budgets }: Parts) {
    this.#teams = teams;
    this.#budgets = budgets;
    this.#policies = policies;
    this.#secrets = secrets;
    const tell = (teamId: string): void => this.#listeners.forEach((listener) => listener(teamId));
    policies.on("change", tell);
    secrets.on("change", tell);
    teams.on("change", (teamId) => {
      tell(teamId);
      if (isGone(teams.get(teamId))) this.#rehearsals.delete(teamId);
    });
    budgets.on("change", tell);
  }

  /** Called after a team's policies, secrets or standing have changed. */
  onChange(listener: (teamId: string) => void): Release {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  policiesOfTemplates(teamId: string, names: string[]): string[] | undefined {
    const attached = this.#policies
      .list(teamId)
      .filter(({ templates }) => names.some((name) => templates.includes(name)));
    return attached.length > 0 ? attached.map(({ name }) => name) : undefined;
  }

  /** Replaces each `${e2b.secrets.NAME}` in the variables with that secret's placeholder. */
  grantSecrets(
    teamId: string,
    variables: Record<string, string>,
  ): { env: Record<string, string>; secretIds: string[] | undefined } {
    const ids = new Set<string>();
    const grant = (_reference: string, name: string): string => {
      const secret = this.#secrets.find(teamId, name);
      if (!secret)
        throw invalid(`A variable names the secret "${name}", which does not exist. Create it first.`);
      if (!secret.scope.hosts) {
        throw invalid(
          `The secret "${secret.name}" has no hosts, so its placeholder would open nothing. Store it again with the metadata "glovebox.hosts".`,
        );
      }
      ids.add(secret.id);
      return placeholderOf(secret);
    };
    const env = Object.entries(variables).map(
      ([name, value]) => [name, value.replace(SECRET_REFERENCE, grant)] as const,
    );
    return { env: Object.fromEntries(env), secretIds: ids.size > 0 ? [...ids] : undefined };
  }

  /** Refuses settings that would not do what they say. */
  check(teamId: string, egress: Egress): void {
    checkAllowlist(egress);
    if (egress.policy !== undefined && !this.#policies.find(teamId, egress.policy))
      throw invalid(`The policy "${egress.policy}" was not found. "glovebox policy ls" lists them.`);
    checkSecretCount(egress, 0);
    if (egress.allowOut?.length) this.#checkWithinCeilings(teamId, egress.allowOut);
  }

  /** They are in the sandbox's charters until the release. */
  lend(sandboxId: string, egress: Egress, lent: LentSecrets): Release {
    checkSecretCount(egress, lent.secrets.length + lent.secretIds.length);
    this.#lent.set(sandboxId, lent);
    return () => this.#lent.delete(sandboxId);
  }

  rehearse(teamId: string, rehearsal: Rehearsal): void {
    this.#rehearsals.set(teamId, rehearsal);
    for (const listener of this.#listeners) listener(teamId);
  }

  charterOf(teamId: string, egress: Egress, sandboxId = ""): Charter {
    const { secrets = [], secretIds = [] } = this.#lent.get(sandboxId) ?? {};
    const named = [
      ...(egress.policy === undefined ? [] : [egress.policy]),
      ...(egress.templatePolicies ?? []),
    ].map((name) => this.#policies.find(teamId, name) ?? closedInPlaceOf(name));
    const ceilings = this.#ceilingsOf(teamId);
    return {
      ruleSets: [
        { owner: "sandbox", allow: egress.allowOut ?? [], deny: denialsOf(egress) },
        ...named.map((policy) => ruleSetOf(policy, "policy")),
        ...ceilings.map((policy) => ruleSetOf(policy, "ceiling")),
      ],
      limits: lowest([egress.limits ?? {}, ...[...named, ...ceilings].map(({ limits }) => limits)]),
      headerRules: egress.headerRules ?? {},
      secrets: [...this.#secretsOf(teamId, egress, secretIds), ...secrets],
      dnsServers: egress.dnsServers ?? [],
      egressProxy: egress.egressProxy,
      stoppage: this.#stoppageOf(teamId),
      rehearsal: this.#rehearsals.get(teamId),
    };
  }

  #stoppageOf(teamId: string): string | undefined {
    if (!this.#teams.isActive(teamId)) return "revoked";
    const [quota] = this.#budgets.exhaustedBy(teamId);
    return quota && `quota ${quota}`;
  }

  #ceilingsOf(teamId: string): NamedPolicy[] {
    return this.#policies.list(teamId).filter(({ isCeiling }) => isCeiling);
  }

  /** A wildcard or a range may reach past the ceiling, and gets the part beneath it. One host either is or is not. */
  #checkWithinCeilings(teamId: string, allowOut: string[]): void {
    const ceilings = new Policy(this.#ceilingsOf(teamId).map((policy) => ruleSetOf(policy, "ceiling")));
    for (const rule of allowOut.map(parseRule)) {
      const isOneAddress = rule.kind === "range" && rule.bits === rule.base.toByteArray().length * 8;
      const host =
        rule.kind === "name" ? { name: rule.name } : isOneAddress ? { address: rule.base } : undefined;
      const refusal = host && ceilings.refusalOnEveryPort(host, rule.firstPort, rule.lastPort);
      if (!refusal) continue;
      throw new GloveboxError(
        "permission_denied",
        `The rule "${rule.text}" would widen the team's policy "${refusal.policy}", whose rule "${refusal.rule}" denies it. Leave it out, or ask the operator to allow it.`,
      );
    }
  }

  #secretsOf(teamId: string, egress: Egress, lentIds: string[]): Secret[] {
    const granted = [...(egress.secretIds ?? []), ...lentIds];
    const found = [...granted, ...referencedNames(egress)].map((reference) =>
      this.#secrets.find(teamId, reference),
    );
    return [...new Set(found)]
      .filter((secret): secret is StoredSecret => secret !== undefined)
      .map((secret) => ({
        ...secret.scope,
        id: secret.id,
        name: secret.name,
        value: this.#secrets.reveal(secret),
        placeholder: placeholderOf(secret),
        isGranted: granted.includes(secret.id),
      }));
  }
}

/** As on E2B, an allowlist only makes exceptions to what is denied. One of names that can make none is a mistake. */
export function checkAllowlist(rules: EgressRules): void {
  const name = rules.allowOut?.map(parseRule).find(isByName);
  if (!name || denialsOf(rules).some((text) => parseRule(text).kind !== "range")) return;
  throw invalid(
    `allowOut has "${name.text}", but nothing denies the rest, so everything would be open. Add "${ALL_TRAFFIC}" (ALL_TRAFFIC) to denyOut.`,
  );
}

/** An empty allowlist that stands alone means that nothing is allowed. */
export function denialsOf({ allowInternetAccess, allowOut, denyOut }: EgressRules): string[] {
  const deniesAll = allowInternetAccess === false || (allowOut?.length === 0 && denyOut === undefined);
  return deniesAll ? [...(denyOut ?? []), ALL_TRAFFIC] : (denyOut ?? []);
}

function checkSecretCount(egress: Egress, lentCount: number): void {
  if ((egress.secretIds?.length ?? 0) + referencedNames(egress).size + lentCount > MAX_SECRETS_PER_SANDBOX)
    throw invalid(`A sandbox may use ${MAX_SECRETS_PER_SANDBOX} secrets. Give it fewer.`);
}

function referencedNames({ headerRules = {} }: Egress): Set<string> {
  const values = Object.values(headerRules).flatMap((headers) => Object.values(headers));
  return new Set(values.flatMap(referencesIn));
}

function ruleSetOf({ name, allowOut, denyOut }: NamedPolicy, owner: Owner): RuleSet {
  return { owner, name, allow: allowOut, deny: denyOut };
}

/** For a policy that was deleted while a sandbox that names it was being created. */
function closedInPlaceOf(name: string): NamedPolicy {
  return { name, allowOut: [], denyOut: [ALL_TRAFFIC], limits: {}, isCeiling: false, templates: [] };
}

function lowest(all: Limits[]): Limits {
  const of = (name: keyof Limits): number | undefined => {
    const values = all.flatMap((limits) => limits[name] ?? []);
    return values.length > 0 ? Math.min(...values) : undefined;
  };
  return {
    connections: of("connections"),
    bytesPerSecond: of("bytesPerSecond"),
    totalBytes: of("totalBytes"),
  };
}
