/** Mounts volumes in a container's root. Sandboxes that share one share its file system, each through its own ids. */
import { join } from "node:path";
import { GloveboxError, messageOf } from "../../errors.ts";
import { MOUNT_OPTIONS } from "../ext4.ts";
import type { Mount } from "../lane.ts";
import type { Step } from "../steps.ts";
import { ROOT, STAGE, USER_NAMESPACE } from "./stage.ts";

export function volumeSteps(mounts: Mount[], firstId: number): Step[] {
  return mounts.flatMap(({ path, isReadOnly, source }, index): Step[] => {
    if (source.kind !== "disk") throw new GloveboxError("unsupported", "This lane cannot mount buckets.");
    const [whole, shifted] = [join(STAGE, `volume-${index}`), join(STAGE, `shifted-${index}`)];
    const data = join(whole, "data");
    return [
      ...openingSteps(source.image, whole),
      ["ensure-folder", data, 0o777],
      ["mkdir", shifted, 0o755],
      isReadOnly
        ? ["bind-idmapped", data, shifted, USER_NAMESPACE, "read-only"]
        : ["bind-idmapped", data, shifted, USER_NAMESPACE],
      ["move-inside", path, shifted, ROOT, firstId],
    ];
  });
}

export function volumeFlushSteps(mounts: Mount[]): Step[] {
  return mounts.flatMap(({ isReadOnly, source }, index): Step[] => {
    if (source.kind !== "disk" || isReadOnly) return [];
    const whole = join(STAGE, `volume-${index}`);
    return [...openingSteps(source.image, whole), ["sync-file-system", whole]];
  });
}

export function explainMountFailure(error: unknown): GloveboxError | undefined {
  const path = /^move-inside (.*): reach the mount point: Not a directory$/s.exec(messageOf(error))?.[1];
  if (path === undefined) return undefined;
  return new GloveboxError(
    "invalid_argument",
    `A volume cannot be mounted at ${path}, because a part of that path is a file or a symbolic link. Choose a path of real directories.`,
  );
}

/** A volume has a journal, so it needs no repair after a crash. */
function openingSteps(image: string, target: string): Step[] {
  return [
    ["mkdir", target, 0o755],
    ["mount-used-image", image, target, MOUNT_OPTIONS],
  ];
}
