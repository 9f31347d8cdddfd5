/** What a lane's descriptor rules out. Each refusal names the lanes that could do it. */
import { type GloveboxError, invalid } from "../errors.ts";
import { gpuTraitOf, type GpuLease } from "../lanes/gpus.ts";
import { isEphemeral, type LaneDescriptor, type Resources } from "../lanes/lane.ts";
import { type ChoiceParts, knownLane, namesOf, sufficientLanes } from "../templates/lane-choice.ts";
import type { CreateRequest } from "./creation.ts";
import type { Placed } from "./sandbox.ts";

function orUseOneThatCan(
  parts: ChoiceParts,
  teamId: string,
  can: (lane: LaneDescriptor) => boolean = () => true,
): string {
  const able = sufficientLanes(parts, teamId).filter(can);
  return able.length > 0 ? `, or use a lane that can: ${namesOf(able)}` : "";
}

export function checkCanResize(parts: ChoiceParts, { teamId, lane }: Placed): void {
  if (knownLane(parts.host, lane).canResize) return;
  const other = orUseOneThatCan(parts, teamId, ({ canResize }) => canResize);
  throw invalid(
    `The ${lane} lane cannot change a sandbox's CPUs or memory. Create one of the size that you need${other}.`,
  );
}

/** `action` completes "cannot …". */
export function checkCanKeep(parts: ChoiceParts, { teamId, lane: name }: Placed, action: string): void {
  const lane = knownLane(parts.host, name);
  if (!isEphemeral(lane)) return;
  const [why, remedy] = lane.gpuModels
    ? ["a card's memory cannot be saved, and the card must not wait for it", "Write results to a volume"]
    : ["an isolate has no disk", "Read its files before it ends"];
  throw invalid(
    `The ${name} lane is ephemeral, and cannot ${action}: ${why}. ${remedy}${orUseOneThatCan(parts, teamId)}.`,
  );
}

/** For a lane that runs only cells. */
export function needsLinux(
  parts: ChoiceParts,
  { teamId, lane }: Placed,
  action: string,
  remedy = "Leave that out",
): GloveboxError {
  return invalid(`The ${lane} lane cannot ${action}. ${remedy}${orUseOneThatCan(parts, teamId)}.`);
}

export function checkSuits(
  parts: ChoiceParts,
  placed: Placed,
  request: CreateRequest,
  { memoryMiB, diskMiB }: Resources,
): void {
  const { lifecycle, volumes, services, reservation } = request;
  if (lifecycle.onTimeout !== "ended" || lifecycle.wakes)
    checkCanKeep(parts, placed, "pause a sandbox, or make it persistent");
  if (!knownLane(parts.host, placed.lane).languages) return;
  if (volumes.length > 0) throw needsLinux(parts, placed, "mount volumes");
  if (services.length > 0) throw needsLinux(parts, placed, "run services");
  if ((reservation?.cpuCount ?? reservation?.memoryMiB) !== undefined)
    throw needsLinux(parts, placed, "reserve CPUs or memory");
  if (diskMiB > memoryMiB)
    throw needsLinux(
      parts,
      placed,
      "have more files than memory, since they are kept there",
      "Raise glovebox.memoryMB",
    );
}

export function gpuOf(lease: GpuLease | undefined): string {
  return lease ? gpuTraitOf([lease.model]) : "none";
}

/** What a sandbox's own programs can read of its descriptor. */
export function variablesOf({ name, boundary }: LaneDescriptor, gpus?: GpuLease): Record<string, string> {
  return {
    GLOVEBOX_SANDBOX_LANE: name,
    GLOVEBOX_SANDBOX_BOUNDARY: boundary,
    GLOVEBOX_SANDBOX_GPU: gpuOf(gpus),
    GLOVEBOX_SANDBOX_GPU_COUNT: String(gpus?.cards.length ?? 0),
  };
}
