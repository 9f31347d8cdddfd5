/** `glovebox policy`. */
import { route } from "../client/paths.ts";
import { ALL_TRAFFIC } from "../e2b-constants.ts";
import { GloveboxError } from "../errors.ts";
import type { Home } from "../home.ts";
import { printable } from "../printable.ts";
import { locateSandbox } from "./references.ts";
import { TeamClient, type TeamOptions } from "./team-client.ts";
import { note, printJson, printLines, printList, report } from "./terminal.ts";

/** The most that the server takes in one list. */
const MAX_RULES = 1024;

interface Policy {
  name: string;
  allowOut?: string[];
  denyOut?: string[];
  limits?: { connections?: number; bytesPerSecond?: number; totalBytes?: number };
  isCeiling: boolean;
  templates: string[];
}

export interface SetPolicyOptions extends TeamOptions {
  allow?: string[];
  deny?: string[];
  maxConnections?: number;
  maxBytesPerSecond?: number;
  maxTotalBytes?: number;
}

export interface AttachOptions extends TeamOptions {
  template?: string;
  ceiling?: boolean;
}

export async function setPolicy(home: Home, name: string, options: SetPolicyOptions): Promise<void> {
  const { allow, deny, maxConnections, maxBytesPerSecond, maxTotalBytes } = options;
  // It replaces the whole policy, so a forgotten flag or an empty `$(...)` would open everything.
  if (!(allow ?? deny ?? maxConnections ?? maxBytesPerSecond ?? maxTotalBytes)) {
    throw new GloveboxError(
      "invalid_argument",
      `Give at least one rule or limit. "--deny '*'" denies everything, and "--allow '*'" allows everything.`,
    );
  }
  const api = await TeamClient.open(home, options);
  const stored = await api.call("PUT", route`/policies/${name}`, {
    allowOut: allow,
    denyOut: deny ?? (allow && [ALL_TRAFFIC]),
    limits: { connections: maxConnections, bytesPerSecond: maxBytesPerSecond, totalBytes: maxTotalBytes },
  });
  await report(options, stored, `Stored the policy ${name}.`);
  if (allow && deny && !deny.some((rule) => ["*", ALL_TRAFFIC].includes(rule)))
    note(`It allows whatever no --deny covers. To allow only what --allow names, leave --deny out.`);
}

export async function listPolicies(home: Home, options: TeamOptions): Promise<void> {
  const api = await TeamClient.open(home, options);
  await printList(
    await api.list<Policy>("/policies"),
    {
      NAME: ({ name }) => name,
      ALLOW: ({ allowOut = [] }) => abridged(allowOut),
      DENY: ({ denyOut = [] }) => abridged(denyOut),
      CEILING: ({ isCeiling }) => (isCeiling ? "yes" : "no"),
      TEMPLATES: ({ templates }) => abridged(templates),
    },
    options,
  );
}

export async function showPolicy(home: Home, name: string, options: TeamOptions): Promise<void> {
  const api = await TeamClient.open(home, options);
  const policy = await api.call<Policy>("GET", route`/policies/${name}`);
  if (options.json) return printJson(policy);
  const facts = {
    name: policy.name,
    allow: policy.allowOut,
    deny: policy.denyOut,
    "max-connections": policy.limits?.connections,
    "max-bytes-per-second": policy.limits?.bytesPerSecond,
    "max-total-bytes": policy.limits?.totalBytes,
    ceiling: policy.isCeiling ? "yes" : "no",
    template: policy.templates,
  };
  return printLines(
    Object.entries(facts).flatMap(([label, values]) =>
      [values ?? []].flat().map((value) => `${label}: ${value}`),
    ),
  );
}

export async function removePolicy(home: Home, name: string, options: TeamOptions): Promise<void> {
  const api = await TeamClient.open(home, options);
  await api.call("DELETE", route`/policies/${name}`);
  await report(options, { name, removed: true }, `Removed the policy ${name}.`);
}

export async function setAttached(
  home: Home,
  name: string,
  attached: boolean,
  options: AttachOptions,
): Promise<void> {
  const { template, ceiling } = options;
  if (!ceiling && template === undefined)
    throw new GloveboxError("invalid_argument", "Give --template NAME or --ceiling.");
  const api = await (ceiling ? TeamClient.forOperator(home, options) : TeamClient.open(home, options));
  const [path, target] =
    template === undefined
      ? [route`/policies/${name}/team`, `all sandboxes of the team ${await api.teamName()}`]
      : [route`/policies/${name}/templates/${template}`, `new sandboxes of the template ${template}`];
  await api.call(attached ? "PUT" : "DELETE", path);
  await report(
    options,
    { name, template, ceiling, attached },
    `The policy ${name} ${attached ? "now" : "no longer"} applies to ${target}.`,
  );
}

export async function suggestPolicy(home: Home, sandbox: string, options: TeamOptions): Promise<void> {
  const { api, id } = await locateSandbox(home, sandbox, options);
  const suggestion = await api.call<{ allowOut: string[]; refused: string[]; truncated?: true }>(
    "GET",
    route`/sandboxes/${id}/network/suggestion`,
  );
  const { allowOut, refused, truncated } = suggestion;
  if (options.json) {
    await printJson(suggestion);
  } else {
    await printLines(allowOut);
    if (allowOut.length === 0) note("The sandbox reached nothing, so its run needs no network.");
    if (refused.length > 0)
      note(["It was refused these, which are not in the list:", ...refused.map(printable)].join("\n  "));
  }
  if (truncated) note("This is incomplete: the sandbox tried more hosts and ports than a suggestion holds.");
  if (allowOut.length > MAX_RULES) {
    note(
      `These are ${allowOut.length} rules, and a list takes at most ${MAX_RULES}. ` +
        "Merge some into wildcards, CIDRs or port ranges.",
    );
  }
}

function abridged(items: string[]): string {
  const shown = 3;
  return items.slice(0, shown).join(",") + (items.length > shown ? ` and ${items.length - shown} more` : "");
}
