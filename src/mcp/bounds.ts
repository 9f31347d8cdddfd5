/** What whoever configured the server lets the agent have. A tool's arguments can ask for less, and never for more. */
import { createHash } from "node:crypto";
import { ALL_TRAFFIC } from "../e2b-constants.ts";
import { GloveboxError } from "../errors.ts";

export const INTERPRETER_TEMPLATE = "code-interpreter-v1";
export const PLAIN_TEMPLATE = "base";

export interface Bounds {
  template?: string;
  lane?: string;
  gpu?: string;
  cpu?: number;
  /** MiB. */
  memory?: number;
  /** MiB. */
  disk?: number;
  env?: Record<string, string>;
  /** Absent means the open internet, and empty no network. */
  allow?: string[];
  policy?: string;
  /** Variables whose values refer to stored secrets. */
  secrets?: Record<string, string>;
}

/** What an agent may ask for. */
export type Wish = Pick<Bounds, "template" | "lane" | "cpu" | "memory" | "allow" | "secrets">;

/** Sandboxes and snapshots carry it. Those without it were made under other bounds, or none, and are out of reach. */
export function markOf(bounds: Bounds): string {
  const inOrder = (_key: string, value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(String).toSorted();
    if (!value || typeof value !== "object") return value;
    return Object.fromEntries(Object.entries(value).toSorted(([a], [b]) => (a < b ? -1 : 1)));
  };
  return `mcp-${createHash("sha256").update(JSON.stringify(bounds, inOrder)).digest("hex").slice(0, 16)}`;
}

/** Fails if the wish is for more than the bounds give. */
export function narrow(bounds: Bounds | undefined, wish: Wish): Bounds {
  if (!bounds) return wish;
  // Any other name might be a snapshot with secrets of its own, or an image, whose pull is a way out.
  const templates = bounds.template ? [bounds.template] : [INTERPRETER_TEMPLATE, PLAIN_TEMPLATE];
  if (wish.template !== undefined && !templates.includes(wish.template))
    throw beyond(`the template "${wish.template}"`, `Use ${templates.join(" or ")}`);
  if (wish.lane !== undefined && wish.lane !== bounds.lane) throw beyond("choosing a lane", "Leave lane out");
  if ((wish.cpu ?? 0) > (bounds.cpu ?? Infinity))
    throw beyond(`${wish.cpu} CPUs`, `Ask for ${bounds.cpu} at most`);
  if ((wish.memory ?? 0) > (bounds.memory ?? Infinity))
    throw beyond(`${wish.memory} MiB of memory`, `Ask for ${bounds.memory} at most`);

  const stray = wish.allow?.find((host) => bounds.allow?.every((rule) => !covers(rule, host)));
  if (stray !== undefined) throw beyond(`reaching "${stray}"`, `Leave it out. ${networkOf(bounds.allow)}`);
  const granted = Object.values(bounds.secrets ?? {});
  const [variable] = Object.entries(wish.secrets ?? {}).find(([, value]) => !granted.includes(value)) ?? [];
  if (variable !== undefined) throw beyond(`the secret for ${variable}`, "Leave secrets out");

  const asked = Object.entries(wish).filter(([, value]) => value !== undefined);
  return { ...bounds, ...Object.fromEntries(asked) };
}

/** For the server's instructions, so that the agent need not find them out by trying. */
export function describeBounds({ template, lane, cpu, memory, allow, policy, secrets = {} }: Bounds): string {
  const variables = Object.keys(secrets);
  const sentences = [
    `The user has set limits, which apply by themselves and which you cannot lift`,
    `Templates: ${template ?? `${INTERPRETER_TEMPLATE} and ${PLAIN_TEMPLATE}`}`,
    `The lane is fixed${lane ? ` (${lane})` : ""}`,
    cpu && `CPUs: ${cpu} at most`,
    memory && `Memory: ${memory} MiB at most`,
    allow && networkOf(allow),
    policy && `The network policy "${policy}" applies`,
    variables.length > 0
      ? `These variables stand for secrets: ${variables.join(", ")}`
      : "There are no secrets",
  ];
  return `${sentences.filter(Boolean).join(". ")}.`;
}

function networkOf(allow: string[] = []): string {
  return allow.length > 0 ? `Sandboxes can reach only ${allow.join(", ")}` : "Sandboxes have no network";
}

function beyond(what: string, fix: string): GloveboxError {
  return new GloveboxError(
    "permission_denied",
    `The user's limits rule out ${what}. ${fix}. Only the user can change that, with the flags of "glovebox mcp".`,
  );
}

/** A rule's hosts in one spelling, and its ports. A bare IPv6 address has no ports. */
function partsOf(rule: string): { host: string; first: number; last: number } {
  const text = rule.trim().replace(/[A-Z]/g, (letter) => letter.toLowerCase());
  const [, host = text, first = 0, last = first || Infinity] =
    /^(\[.*\]|[^:]*):(\d+)(?:-(\d+))?$/.exec(text) ?? [];
  return { host: host === ALL_TRAFFIC ? "*" : host.replace(/\.$/, ""), first: +first, last: +last };
}

/** `rule` must be one that the gate takes. A range of addresses covers only itself, which errs on the side of refusing. */
export function covers(rule: string, wanted: string): boolean {
  const [outer, inner] = [partsOf(rule), partsOf(wanted)];
  if (inner.first < outer.first || inner.last > outer.last) return false;
  return outer.host.startsWith("*") ? inner.host.endsWith(outer.host.slice(1)) : outer.host === inner.host;
}
