/** Where a plan builds its mounts. Each has its own tmpfs here, in its own mount namespace, so on the host it is empty. */
import { join } from "node:path";
import type { Step } from "../steps.ts";

export const STAGE = "/run/glovebox/stage";
export const USER_NAMESPACE = join(STAGE, "user-namespace");
export const NETWORK_NAMESPACE = join(STAGE, "network-namespace");
export const ROOT = join(STAGE, "root");
export const DISK = join(STAGE, "disk");
/** All that the sandbox has written, with unshifted ids. */
export const UPPER = join(DISK, "upper");

export function stageSteps(): Step[] {
  return [["private-mounts"], ["mount-tmpfs", STAGE, "mode=755,size=1m"], ["mkdir", DISK, 0o755]];
}
