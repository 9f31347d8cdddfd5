/** Turns what a caller asked for into a lane, an image and limits, or refuses it. */
import { GloveboxError } from "../errors.ts";
import type { Host } from "../host/host.ts";
import type { LaneDescriptor, Resources } from "../lanes/lane.ts";
import { splitName } from "../templates/names.ts";
import type { Sandbox } from "./sandbox.ts";

export type WantedResources = { [Name in keyof Resources]?: number | undefined };

const UNITS: Record<keyof Resources, string> = {
  cpuCount: "CPUs",
  memoryMiB: "MiB of memory",
  diskMiB: "MiB of disk",
};

export function templateNameOf(reference: string): string {
  return reference.replace(/:default$/, "");
}

/** Those whose policies a sandbox has. An image's reference has slashes, and no lineage. */
export function templateNamesOf({ template, stack }: Pick<Sandbox, "template" | "stack">): string[] {
  const lineage = stack.custom?.lineage;
  return template.includes("/") && !lineage ? [] : [splitName(template).name, ...(lineage ?? [])];
}

/** By its template's name, with or without the tag, or by its snapshot's. */
export function cameFrom({ template, snapshot = "" }: Sandbox, reference: string): boolean {
  return [template, splitName(template).name, templateNameOf(snapshot)].includes(templateNameOf(reference));
}

export function findLane(host: Host, name: string | undefined): LaneDescriptor {
  const lanes = host.lanes();
  const lane = name === undefined ? lanes[0] : lanes.find((candidate) => candidate.name === name);
  if (!lane) {
    const known = lanes.map((candidate) => candidate.name).join(", ");
    throw new GloveboxError("invalid_argument", `There is no lane "${name}". This server has: ${known}.`);
  }
  if (!lane.available) {
    throw new GloveboxError(
      "lane_unavailable",
      `The ${lane.name} lane is unavailable. ${lane.reason} ${lane.fix}`,
    );
  }
  return lane;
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
