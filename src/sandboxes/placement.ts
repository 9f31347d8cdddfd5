/** Turns what a caller asked for into cards, limits and a reservation, or refuses it. */
import { GloveboxError, invalid } from "../errors.ts";
import { formatGpuRequest, type GpuRequest } from "../lanes/gpus.ts";
import type { LaneDescriptor, Resources } from "../lanes/lane.ts";
import type { Reservation } from "../usage/shape.ts";
import type { WantedResources } from "./sandbox.ts";

const MIN_CPU_REQUEST = 0.05;

const UNITS: Record<keyof Resources, string> = {
  cpuCount: "CPUs",
  memoryMiB: "MiB of memory",
  diskMiB: "MiB of disk",
};

/** A request may ask for more cards than its template needs, or name their model. */
export function fitGpus(
  asked: GpuRequest | undefined,
  needed: GpuRequest | undefined,
): GpuRequest | undefined {
  if (!asked || !needed) return asked ?? needed;
  const model = needed.model ?? asked.model;
  if (asked.count >= needed.count && (asked.model ?? model) === model) return { count: asked.count, model };
  throw invalid(
    `The template needs the GPUs "${formatGpuRequest(needed)}", and "${formatGpuRequest(asked)}" were asked for. Leave glovebox.gpu out.`,
  );
}

/** Absent if nothing is requested. */
export function fitReservation(
  { limits }: LaneDescriptor,
  resources: Resources,
  wanted: Reservation = {},
): Reservation | undefined {
  const bounds = [
    ["cpuRequest", wanted.cpuCount, MIN_CPU_REQUEST, resources.cpuCount],
    ["memoryRequestMB", wanted.memoryMiB, limits.min.memoryMiB, resources.memoryMiB],
  ] as const;
  for (const [name, value, min, max] of bounds)
    if (value !== undefined && (value < min || value > max))
      throw invalid(`${name} must be from ${min} up to the sandbox's limit of ${max}, not ${value}.`);
  return (wanted.cpuCount ?? wanted.memoryMiB) === undefined ? undefined : wanted;
}

export function fitResources(
  { limits }: LaneDescriptor,
  current: Resources,
  wanted: WantedResources,
): Resources {
  const fit = (name: keyof Resources): number => {
    const [value, min, max] = [wanted[name] ?? current[name], limits.min[name], limits.max[name]];
    if (value >= min && value <= max) return value;
    throw new GloveboxError(
      "invalid_argument",
      `A sandbox here can have ${min} to ${max} ${UNITS[name]}, not ${value}.`,
    );
  };
  return { cpuCount: fit("cpuCount"), memoryMiB: fit("memoryMiB"), diskMiB: fit("diskMiB") };
}
