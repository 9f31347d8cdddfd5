/** Finds runsc, and knows how to call it. */
import { join } from "node:path";
import { findHostRunsc, OLDEST_RUNSC, type Runsc } from "../../images/gvisor-kit.ts";
import { findKit } from "../../images/kits.ts";
import { STAGE } from "../container/stage.ts";
import { MissingRequirement } from "../lane.ts";
import { findProgram } from "../programs.ts";
import type { Step } from "../steps.ts";

/** Each sandbox has a state folder of its own, so all can have one name. */
export const CONTAINER_NAME = "sandbox";

/** runsc records its socket's path, which must be short, and the same for every later call. */
const STAGED_STATE = join(STAGE, "state");

export async function findRunsc(imagesFolder: string): Promise<Runsc> {
  const kit = findKit(imagesFolder, "gvisor");
  const runsc = (await findHostRunsc()) ?? (kit && (await findHostRunsc(kit.folder)));
  if (runsc) return runsc;
  const tooOld = findProgram("runsc");
  throw new MissingRequirement(
    tooOld
      ? `${tooOld} is older than ${OLDEST_RUNSC}, and cannot copy a running sandbox.`
      : "runsc is not installed.",
    'Run "glovebox setup".',
  );
}

export function stateFolderOf(folder: string): string {
  return join(folder, "runsc");
}

/** They come after `stageSteps`. */
export function stateSteps(folder: string): Step[] {
  return [
    ["mkdir", STAGED_STATE, 0o755],
    ["bind-folder", stateFolderOf(folder), STAGED_STATE],
  ];
}

export const FLAGS = [
  `--root=${STAGED_STATE}`,
  "--platform=systrap",
  // Ours limit it from outside.
  "--ignore-cgroups",
  // The root is the host's overlay already, on a disk that snapshots can read.
  "--overlay2=none",
  // Its own stack, on a namespace that has only `lo`.
  "--network=sandbox",
  // The agent sets its iptables through a raw socket.
  "--net-raw",
];
