/** Finds where this process sits in the host's cgroup hierarchies. */
import { existsSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { MissingRequirement } from "../lane.ts";

export const CGROUP_MOUNT = "/sys/fs/cgroup";

const V1_CONTROLLERS = ["memory", "pids", "cpu", "cpuacct", "cpuset", "freezer"] as const;
export const V2_CONTROLLERS = ["memory", "pids", "cpu", "cpuset"] as const;

export type Controller = (typeof V1_CONTROLLERS)[number];

/** One cgroup, as a folder for each controller. Under cgroup v2 they are all the same folder. */
export type Folders = Record<Controller, string>;

export function cgroupVersion(): 1 | 2 {
  return existsSync(join(CGROUP_MOUNT, "cgroup.controllers")) ? 2 : 1;
}

export function foldersFrom(folderOf: (controller: Controller) => string): Folders {
  return Object.fromEntries(
    V1_CONTROLLERS.map((controller) => [controller, folderOf(controller)]),
  ) as Folders;
}

export function distinct(folders: Folders): string[] {
  return [...new Set(Object.values(folders))];
}

export function cgroupOf(pid: number): Folders {
  const isUnified = cgroupVersion() === 2;
  const memberships = Array.from(
    readFileSync(`/proc/${pid}/cgroup`, "utf8").matchAll(/^\d+:([^:]*):(.*)$/gm),
  );
  const mounts = Array.from(
    readFileSync("/proc/self/mountinfo", "utf8").matchAll(
      /^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$/gm,
    ),
    ([, root = "", point = "", type, options = ""]) => ({ root, point, type, options: options.split(",") }),
  ).filter(({ point }) => point.startsWith(CGROUP_MOUNT));

  return foldersFrom((controller) => {
    const path = memberships.find(([, names]) =>
      names?.split(",").includes(isUnified ? "" : controller),
    )?.[2];
    const mount = mounts.findLast(({ type, options }) =>
      isUnified ? type === "cgroup2" : options.includes(controller),
    );
    if (!path || !mount) {
      throw new MissingRequirement(
        `The ${controller} cgroup controller is not mounted, so limits cannot be enforced.`,
        `Mount it under ${CGROUP_MOUNT}, or boot with systemd.unified_cgroup_hierarchy=1.`,
      );
    }
    return join(mount.point, relative(mount.root, path));
  });
}
