/** Turns what a caller asked for into a lane, an image and limits, or refuses it. */
import { GloveboxError } from "../errors.ts";
import type { Host } from "../host/host.ts";
import type { Image, Templates } from "../images/image.ts";
import type { LaneDescriptor, Resources } from "../lanes/lane.ts";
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

/** By its template's name, or by its snapshot's. */
export function cameFrom({ template, snapshot = "" }: Sandbox, reference: string): boolean {
  return [template, templateNameOf(snapshot)].includes(templateNameOf(reference));
}

export async function findTemplate(templates: Templates, reference: string): Promise<Image> {
  const image = await templates.find(templateNameOf(reference));
  if (image) return image;
  const known = (await templates.names()).join(", ");
  throw new GloveboxError(
    "not_found",
    `The template "${reference}" was not found, and no snapshot has that name. This server has: ${known}.`,
  );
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
