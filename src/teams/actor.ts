/** Who is acting for a team, and what they may do. */
import { GloveboxError } from "../errors.ts";
import { OPERATOR } from "../ledger/events.ts";

/** Least first. Each may do all that those before it may. */
export const ROLES = ["read-only", "member", "admin"] as const;

export type Role = (typeof ROLES)[number];

export interface Actor {
  teamId: string;
  /** The key's id, or `OPERATOR`. */
  by: string;
  role: Role;
  /** It came with a session of the console, which is given no token that would outlast it. */
  isSession?: boolean;
}

export function operatorFor(teamId: string): Actor {
  return { teamId, by: OPERATOR, role: "admin" };
}

export function isOperator({ by }: Actor): boolean {
  return by === OPERATOR;
}

export function hasRole({ role }: Pick<Actor, "role">, least: Role): boolean {
  return ROLES.indexOf(role) >= ROLES.indexOf(least);
}

/** `action` completes the words "Only the operator may …". */
export function requireOperator(actor: Actor, action: string): void {
  if (isOperator(actor)) return;
  throw new GloveboxError(
    "permission_denied",
    `Only the operator may ${action}. Use the glovebox command on the host.`,
  );
}

export function requireRole(actor: Actor, least: Role): void {
  if (hasRole(actor, least)) return;
  throw new GloveboxError(
    "permission_denied",
    `This needs the role ${least}, and the key's is ${actor.role}. Ask one of the team's admins for another key.`,
  );
}
