/** Mounts volumes in a container's root. Sandboxes that share one share its file system, each through its own ids. */
import { join } from "node:path";
import { GloveboxError, messageOf } from "../../errors.ts";
import type { SandboxGroup } from "../cgroups/sandbox-group.ts";
import { MOUNT_OPTIONS } from "../ext4.ts";
import type { Mount } from "../lane.ts";
import type { Step } from "../steps.ts";
import { type BucketHost, bucketSteps, explainBucketFailure } from "./buckets.ts";
import { ROOT, STAGE, USER_NAMESPACE } from "./stage.ts";

interface Owner {
  firstId: number;
  group: SandboxGroup;
  /** Present if there is a bucket to mount. */
  bucketHost: BucketHost | undefined;
}

export function countBuckets(mounts: Mount[]): number {
  return mounts.filter(({ source }) => source.kind === "bucket").length;
}

export function volumeSteps(mounts: Mount[], { firstId, group, bucketHost }: Owner): Step[] {
  const joinFiles = group.bucketJoinFiles();
  return mounts.flatMap(({ path, isReadOnly, source }, index): Step[] => {
    const target = join(STAGE, `shifted-${index}`);
    return [
      ...(source.kind === "disk"
        ? diskSteps(source.image, index, isReadOnly, target)
        : bucketSteps(bucketHost!, { index, socket: source.socket, isReadOnly, target, firstId, joinFiles })),
      ["move-inside", path, target, ROOT, firstId],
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
  if (path === undefined) return explainBucketFailure(error);
  return new GloveboxError(
    "invalid_argument",
    `A volume cannot be mounted at ${path}, because a part of that path is a file or a symbolic link. Choose a path of real directories.`,
  );
}

function diskSteps(image: string, index: number, isReadOnly: boolean, target: string): Step[] {
  const whole = join(STAGE, `volume-${index}`);
  const data = join(whole, "data");
  return [
    ...openingSteps(image, whole),
    ["ensure-folder", data, 0o777],
    ["mkdir", target, 0o755],
    isReadOnly
      ? ["bind-idmapped", data, target, USER_NAMESPACE, "read-only"]
      : ["bind-idmapped", data, target, USER_NAMESPACE],
  ];
}

/** A volume has a journal, so it needs no repair after a crash. */
function openingSteps(image: string, target: string): Step[] {
  return [
    ["mkdir", target, 0o755],
    ["mount-used-image", image, target, MOUNT_OPTIONS],
  ];
}
