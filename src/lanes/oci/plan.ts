/** The steps that come before any OCI runtime: a sandbox's namespaces, root and volumes. */
import { join } from "node:path";
import type { GroupLimits, SandboxGroup } from "../cgroups/sandbox-group.ts";
import { DISK, NETWORK_NAMESPACE, ROOT, STAGE, stageSteps, USER_NAMESPACE } from "../container/stage.ts";
import { IDS_PER_SANDBOX } from "../id-ranges.ts";
import type { Step } from "../steps.ts";

export interface Site {
  id: string;
  /** Holds the disk, and the way to the agent. */
  folder: string;
  firstId: number;
  group: SandboxGroup;
  limits: GroupLimits;
  /** They leave the disk mounted at `DISK`. */
  diskSteps: Step[];
  layerFolders: string[];
  /** They come once the root is mounted. */
  volumeSteps: Step[];
}

export function siteSteps(site: Site): Step[] {
  return [
    ...stageSteps(),
    ...site.diskSteps,
    ["namespaces", USER_NAMESPACE, NETWORK_NAMESPACE, site.firstId, IDS_PER_SANDBOX],
    ...rootSteps(site),
    ...site.volumeSteps,
  ];
}

/** Layers and the disk store unshifted ids. Idmapped mounts show them shifted into the sandbox's range. */
function rootSteps({ firstId, layerFolders }: Site): Step[] {
  const shifted = join(STAGE, "writable");
  const layers = layerFolders.map((source, index) => ({ source, target: join(STAGE, `layer-${index}`) }));
  const lower = layers.map(({ target }) => target).toReversed();
  const overlayOptions = `lowerdir=${lower.join(":")},upperdir=${shifted}/upper,workdir=${shifted}/work,metacopy=off,redirect_dir=off,index=off`;
  const mkdirs = (...paths: string[]): Step[] => paths.map((path) => ["mkdir", path, 0o755]);
  return [
    ...mkdirs(shifted, ROOT, ...lower),
    ["bind-idmapped", DISK, shifted, USER_NAMESPACE],
    ...layers.map(({ source, target }): Step => [
      "bind-idmapped",
      source,
      target,
      USER_NAMESPACE,
      "read-only",
    ]),
    ["mount-overlay", ROOT, overlayOptions, firstId],
  ];
}
