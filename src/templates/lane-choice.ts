/** Which lane a team's code runs in, and which lanes are too weak for it. */
import { GloveboxError, invalid } from "../errors.ts";
import type { Host } from "../host/host.ts";
import type { GpuRequest } from "../lanes/gpus.ts";
import { BOUNDARIES, isEphemeral, type LaneDescriptor } from "../lanes/lane.ts";
import { overQuota, UNTIL_RAISED_S } from "../teams/quotas.ts";
import type { Teams } from "../teams/teams.ts";

export interface ChoiceParts {
  host: Host;
  teams: Teams;
}

/** The lanes that have been named for one sandbox. The first that is there counts. */
export interface NamedLanes {
  request?: string | undefined;
  /** Or the lane of a fork's source. */
  snapshot?: string | undefined;
  template?: string | undefined;
}

/** Whether or not this host can run it. */
export function knownLane(host: Host, name: string): LaneDescriptor {
  const lanes = host.lanes();
  const lane = lanes.find((candidate) => candidate.name === name);
  if (lane) return lane;
  throw invalid(`There is no lane "${name}". This server has: ${namesOf(lanes)}.`);
}

export function findLane(host: Host, name: string): LaneDescriptor {
  const lane = knownLane(host, name);
  if (lane.available) return lane;
  throw new GloveboxError(
    "lane_unavailable",
    `The ${lane.name} lane is unavailable. ${lane.reason} ${lane.fix}`,
  );
}

/** The lane of a sandbox for which nothing names one. It may be unavailable, or too weak. */
export function usualLane(parts: ChoiceParts, teamId: string): string {
  const { defaultLane } = parts.teams.get(teamId);
  if (defaultLane !== undefined) return defaultLane;
  const servers = parts.host.lanes()[0]!;
  if (meetsMinimum(parts, teamId, servers) && isInQuota(parts, teamId, servers.name)) return servers.name;
  const isNoWeaker = ({ boundary }: LaneDescriptor): boolean =>
    strengthOf(boundary) >= strengthOf(servers.boundary);
  return (sufficientLanes(parts, teamId).find(isNoWeaker) ?? servers).name;
}

/** For a build or a pull, whose work must be kept. */
export function chooseLane(parts: ChoiceParts, teamId: string, named: NamedLanes): LaneDescriptor {
  checkLasting(parts.host, firstNamed(parts, teamId, named).name);
  return chooseSandboxLane(parts, teamId, named, undefined);
}

/** No lane ever stands in for one that is unavailable. */
export function chooseSandboxLane(
  parts: ChoiceParts,
  teamId: string,
  named: NamedLanes,
  gpu: GpuRequest | undefined,
): LaneDescriptor {
  const first = firstNamed(parts, teamId, named);
  const { name, why } = gpu ? withCards(parts, teamId, first, gpu, named.request !== undefined) : first;
  checkOpen(parts, teamId, name, why, "Choose");
  return findLane(parts.host, name);
}

/** For a build, a pool, or a default. */
export function checkLasting(host: Host, name: string): void {
  const lane = knownLane(host, name);
  if (!isEphemeral(lane)) return;
  const instead = lane.gpuModels ? "with glovebox.gpu, or by its template's GPU" : "with glovebox.lane";
  throw invalid(
    `The ${name} lane is ephemeral, so it cannot be a build's, a template's, a pool's or a default. Use ${lane.basis}. Each sandbox asks for it ${instead}.`,
  );
}

interface Choice {
  name: string;
  /** Completes "The lane, which …". */
  why: string;
}

/** The lane that has cards and is built on this one. One that was not asked for may give way to a stronger one. */
function withCards(
  parts: ChoiceParts,
  teamId: string,
  choice: Choice,
  { model }: GpuRequest,
  wasAsked: boolean,
): Choice {
  const lane = knownLane(parts.host, choice.name);
  if (lane.gpuModels) return choice;
  const isBuiltOnIt = ({ basis }: LaneDescriptor): boolean => basis === lane.name;
  const candidates = parts.host
    .lanes()
    .filter(({ gpuModels }) => gpuModels)
    .filter(
      (each) => isBuiltOnIt(each) || (!wasAsked && strengthOf(each.boundary) > strengthOf(lane.boundary)),
    );
  const hasModel = ({ gpuModels }: LaneDescriptor): boolean => !model || Object.hasOwn(gpuModels!, model);
  const usable = candidates.filter((each) => each.available && isOpenTo(parts, teamId, each));
  const chosen = usable.find(hasModel) ?? usable[0] ?? candidates.find(isBuiltOnIt) ?? candidates[0];
  if (chosen) return { name: chosen.name, why: "has the GPUs" };
  const others = parts.host.lanes().filter(({ gpuModels }) => gpuModels);
  throw invalid(`The ${lane.name} lane, which ${choice.why}, has no GPUs. Use one of: ${namesOf(others)}.`);
}

function firstNamed(parts: ChoiceParts, teamId: string, named: NamedLanes): Choice {
  const { defaultLane } = parts.teams.get(teamId);
  const choices = [
    [named.request, "was asked for"],
    [named.snapshot, "is the snapshot's"],
    [named.template, "is the template's"],
    [defaultLane, "is the team's default"],
  ] as const;
  const [name = usualLane(parts, teamId), why = "is the server's default"] =
    choices.find(([lane]) => lane !== undefined) ?? [];
  return { name, why };
}

/** Another team's template may raise the boundary that a team gets unasked, and never lower it. */
export function unlessWeaker(
  parts: ChoiceParts,
  teamId: string,
  lane: string | undefined,
): string | undefined {
  if (lane === undefined) return undefined;
  const [offered, usual] = [lane, usualLane(parts, teamId)].map((name) =>
    strengthOf(knownLane(parts.host, name).boundary),
  );
  return offered! < usual! ? undefined : lane;
}

/** For a sandbox that is there, and may be older than its team's minimum. It cannot change its lane. */
export function checkMayRun(parts: ChoiceParts, { teamId, lane }: { teamId: string; lane: string }): void {
  findLane(parts.host, lane);
  checkOpen(parts, teamId, lane, "is this sandbox's", "Take a snapshot of it, and create from that in");
}

/** Fails for a lane that the team may not use, and not for one that is merely unavailable. */
export function checkMayChoose(parts: ChoiceParts, teamId: string, lane: string): void {
  checkLasting(parts.host, lane);
  checkOpen(parts, teamId, lane, "would be used", "Choose");
}

function meetsMinimum({ teams }: ChoiceParts, teamId: string, { boundary }: LaneDescriptor): boolean {
  const { minimumBoundary = "none" } = teams.get(teamId);
  const minimum = strengthOf(minimumBoundary);
  return minimum >= 0 && strengthOf(boundary) >= minimum;
}

/** Those that can do everything, weakest first. */
export function sufficientLanes(parts: ChoiceParts, teamId: string): LaneDescriptor[] {
  return parts.host
    .lanes()
    .filter((lane) => lane.available && !isEphemeral(lane) && isOpenTo(parts, teamId, lane))
    .toSorted((a, b) => strengthOf(a.boundary) - strengthOf(b.boundary));
}

export function namesOf(lanes: LaneDescriptor[]): string {
  return lanes.map(({ name }) => name).join(", ");
}

function checkOpen(parts: ChoiceParts, teamId: string, name: string, why: string, remedy: string): void {
  const lane = knownLane(parts.host, name);
  parts.teams.checkActive(teamId);
  if (!isInQuota(parts, teamId, name)) {
    const problem = `not the ${name} lane, which ${why}. ${remedy} one of those`;
    throw overQuota(parts.teams.get(teamId).quotas, "lanes", problem, UNTIL_RAISED_S);
  }
  if (meetsMinimum(parts, teamId, lane)) return;
  const { minimumBoundary } = parts.teams.get(teamId);
  const sufficient = sufficientLanes(parts, teamId);
  const emulation = lane.accelerator === "tcg" ? ", since it is emulated" : "";
  const fix =
    sufficient.length > 0
      ? `${remedy} a lane that meets it: ${namesOf(sufficient)}.`
      : 'No lane that is available here meets it. Ask the operator to run "glovebox doctor".';
  throw new GloveboxError(
    "permission_denied",
    `The ${name} lane, which ${why}, has the boundary "${lane.boundary}"${emulation}, and the team's minimum is "${minimumBoundary}". ${fix}`,
  );
}

function isOpenTo(parts: ChoiceParts, teamId: string, lane: LaneDescriptor): boolean {
  return meetsMinimum(parts, teamId, lane) && isInQuota(parts, teamId, lane.name);
}

function isInQuota({ teams }: ChoiceParts, teamId: string, lane: string): boolean {
  return teams.get(teamId).quotas.lanes?.includes(lane) ?? true;
}

function strengthOf(boundary: string): number {
  return BOUNDARIES.findIndex((known) => known === boundary);
}
