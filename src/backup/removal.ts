/** Removes an installation from its host. It needs no server, since whoever uninstalls may have one that cannot start. */
import { existsSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { GloveboxError, hasCode } from "../errors.ts";
import type { Home } from "../home.ts";
import { lockForServer } from "../store/lock.ts";
import { removeTree } from "../trees.ts";
import { planRemoval } from "./removal-plan.ts";

const END_WITHIN_MS = 60_000;
const POLL_MS = 25;

/** Fails while a server has the folder. */
function lock(home: Home): (() => void) | undefined {
  const path = home.serverLock;
  return existsSync(path) ? lockForServer(path, home.root) : undefined;
}

/** A copy of a data folder names the original's server, but that does not hold the copy's lock. */
export function hasServer(home: Home): boolean {
  try {
    lock(home)?.();
    return false;
  } catch (error) {
    if (hasCode(error, "already_exists")) return true;
    throw error;
  }
}

/** It plans afresh, since a server changes things on its way down. */
export async function removeInstallation(home: Home, isLast: boolean): Promise<void> {
  const unlock = lock(home);
  try {
    const { cgroups, remove } = planRemoval(home, isLast);
    await endSandboxes(cgroups);
    for (const path of remove) await removeTree(path);
  } finally {
    unlock?.();
  }
}

/** A sandbox's mounts and loop devices go with its last process. */
async function endSandboxes(trees: string[]): Promise<void> {
  const giveUpAt = performance.now() + END_WITHIN_MS;
  for (let left; (left = trees.flatMap(childrenFirst)).length > 0; await sleep(POLL_MS)) {
    if (performance.now() > giveUpAt) {
      throw new GloveboxError(
        "deadline_exceeded",
        `The processes in ${left[0]} do not end, so no file was removed. Reboot, and try again.`,
      );
    }
    for (const cgroup of left) tryRemoving(cgroup);
  }
}

function childrenFirst(cgroup: string): string[] {
  if (!existsSync(cgroup)) return [];
  const children = readdirSync(cgroup, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  return [...children.flatMap(({ name }) => childrenFirst(join(cgroup, name))), cgroup];
}

function tryRemoving(cgroup: string): void {
  try {
    // A process outside our PID namespace is listed as 0.
    for (const pid of readFileSync(join(cgroup, "cgroup.procs"), "utf8").match(/^[1-9]\d*/gm) ?? [])
      process.kill(Number(pid), "SIGKILL");
    // Under cgroup v1, a frozen process does not die.
    const freezer = join(cgroup, "freezer.state");
    if (existsSync(freezer)) writeFileSync(freezer, "THAWED");
    rmdirSync(cgroup);
  } catch (error) {
    if (!hasCode(error, "EBUSY", "ESRCH", "ENOENT", "ENODEV")) throw error;
  }
}
