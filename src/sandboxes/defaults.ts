/** What a sandbox's commands and cells start with, from its image and its lane. */
import { INTERPRETER_PORT } from "../e2b-constants.ts";
import type { Host } from "../host/host.ts";
import type { Image } from "../images/image.ts";
import type { GpuLease } from "../lanes/gpus.ts";
import type { LaneDescriptor } from "../lanes/lane.ts";
import { variablesOf } from "./abilities.ts";
import type { Defaults } from "./sandbox.ts";

/** A lane that runs cells answers where the SDKs look for a code interpreter. */
const AS_INTERPRETER = { GLOVEBOX_INTERPRETER_PORT: String(INTERPRETER_PORT) };

export function defaultsOf(
  host: Host,
  lane: LaneDescriptor,
  image: Image,
  env: Record<string, string>,
  gpus?: GpuLease,
): Defaults {
  return {
    user: image.user,
    workdir: image.workdir ?? "~",
    imageEnv: lane.languages ? AS_INTERPRETER : { ...host.environment(), ...image.env },
    laneEnv: variablesOf(lane, gpus),
    env,
  };
}
