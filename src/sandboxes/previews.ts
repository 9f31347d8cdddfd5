/**
 * Who may reach a sandbox's ports. Every token here is derived from the sandbox's access token, so none is stored
 * and none outlives its sandbox.
 */
import { createHmac, timingSafeEqual } from "node:crypto";
import { GloveboxError } from "../errors.ts";
import type { Address } from "../gate/names.ts";
import { coversAddress, coversPort, parseAddressRule, type Rule } from "../gate/rule.ts";
import { newId } from "../ids.ts";
import type { Teams } from "../teams/teams.ts";
import type { PreviewLink } from "./network.ts";
import type { Sandbox } from "./sandbox.ts";
import type { Sandboxes } from "./sandboxes.ts";

const MAX_LINKS = 100;

type TeamSettings = Pick<Teams, "allowsPublicPreviews">;

/** What a client has proved. It holds no verdict, so it can be judged again after the rules change. */
export interface Visit {
  port: number;
  /** Absent if a proxy's account of it could not be read. */
  address: Address | undefined;
  hasToken: boolean;
  linkIds: string[];
}

export interface AccessChange {
  allowPublicTraffic?: boolean | undefined;
  /** Null lets any address in again. */
  allowIn?: string[] | null | undefined;
}

export function isPublic({ network, teamId }: Sandbox, teams: TeamSettings): boolean {
  return network.allowPublicTraffic !== false && teams.allowsPublicPreviews(teamId);
}

export function trafficTokenOf(sandbox: Sandbox): string {
  return sign(sandbox, "traffic");
}

export function linkTokenOf(sandbox: Sandbox, { id, port, expiresAt }: PreviewLink): string {
  return `${id}.${sign(sandbox, `link ${id} ${port} ${expiresAt}`)}`;
}

export function liveLinks({ network }: Sandbox): PreviewLink[] {
  return (network.links ?? []).filter(({ expiresAt }) => expiresAt > Date.now());
}

/** The live link to this port that `token` stands for. */
export function findLink(sandbox: Sandbox, port: number, token: string): PreviewLink | undefined {
  const link = liveLinks(sandbox).find(({ id }) => token.startsWith(`${id}.`));
  if (link?.port !== port) return undefined;
  const [given, expected] = [Buffer.from(token), Buffer.from(linkTokenOf(sandbox, link))];
  return given.length === expected.length && timingSafeEqual(given, expected) ? link : undefined;
}

export function judge(
  sandbox: Sandbox,
  teams: TeamSettings,
  visit: Visit,
): "admitted" | "wrong_address" | "no_credential" {
  if (!allowsAddress(sandbox.network.allowIn, visit)) return "wrong_address";
  if (visit.hasToken || isPublic(sandbox, teams)) return "admitted";
  return liveLinks(sandbox).some(({ id }) => visit.linkIds.includes(id)) ? "admitted" : "no_credential";
}

export function checkMayBePublic(teams: TeamSettings, teamId: string): void {
  if (teams.allowsPublicPreviews(teamId)) return;
  throw new GloveboxError(
    "permission_denied",
    "This team forbids public previews. Share a signed link, or ask the operator to allow them.",
  );
}

export function changeAccess(
  sandboxes: Sandboxes,
  teams: TeamSettings,
  sandbox: Sandbox,
  change: AccessChange,
): Promise<Sandbox> {
  change.allowIn?.forEach((rule) => parseAddressRule(rule));
  if (change.allowPublicTraffic) checkMayBePublic(teams, sandbox.teamId);
  return sandboxes.changePreviews(sandbox, "setPreviews", ({ network }) => ({
    previews: {
      allowPublicTraffic: change.allowPublicTraffic ?? network.allowPublicTraffic,
      allowIn: change.allowIn === null ? undefined : (change.allowIn ?? network.allowIn),
    },
    event: change,
  }));
}

export async function addLink(
  sandboxes: Sandboxes,
  sandbox: Sandbox,
  port: number,
  lifetimeMs: number,
): Promise<PreviewLink> {
  const link = { id: newId("l"), port, expiresAt: Date.now() + lifetimeMs };
  await sandboxes.changePreviews(sandbox, "addLink", (current) => {
    const links = liveLinks(current);
    if (links.length >= MAX_LINKS) {
      throw new GloveboxError(
        "limit_reached",
        `A sandbox may have ${MAX_LINKS} links at once. Revoke one, or wait for one to expire.`,
      );
    }
    return {
      previews: { links: [...links, link] },
      event: { linkId: link.id, port, expiresAt: link.expiresAt },
    };
  });
  return link;
}

export async function revokeLink(sandboxes: Sandboxes, sandbox: Sandbox, linkId: string): Promise<void> {
  await sandboxes.changePreviews(sandbox, "revokeLink", (current) => {
    const links = liveLinks(current);
    if (!links.some(({ id }) => id === linkId))
      throw new GloveboxError("not_found", "The sandbox has no such link. It may have expired already.");
    return { previews: { links: links.filter(({ id }) => id !== linkId) }, event: { linkId } };
  });
}

function sign({ accessToken }: Sandbox, purpose: string): string {
  return createHmac("sha256", accessToken).update(purpose).digest("hex");
}

/** A list is replaced and never edited, so its identity is a sound key. */
const parsedLists = new WeakMap<string[], Rule[]>();

function allowsAddress(allowIn: string[] | undefined, { address, port }: Visit): boolean {
  if (!allowIn) return true;
  if (!address) return false;
  if (!parsedLists.has(allowIn)) parsedLists.set(allowIn, allowIn.map(parseAddressRule));
  return parsedLists.get(allowIn)!.some((rule) => coversAddress(rule, address) && coversPort(rule, port));
}
