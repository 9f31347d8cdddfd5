/** Gets a cgroup v2 folder whose children we may manage. Such a folder may hold no process of its own. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { hasCode } from "../../errors.ts";
import { MissingRequirement } from "../lane.ts";
import { cgroupOf, V2_CONTROLLERS } from "./hierarchies.ts";

/** Where the processes go that were in a folder before we took it over. */
const LEAF = "glovebox-host";
const MAX_MOVE_ROUNDS = 20;
/** An agent is a PID 1 and so ignores SIGTERM, which would hold up the host's shutdown for 90 seconds. */
const SCOPE_PROPERTIES = ["Delegate=yes", "TasksMax=infinity", "KillSignal=SIGKILL"];

export interface Delegation {
  folder: string;
  /** systemd removes a scope that has no process. This one keeps ours until the server exits. */
  anchor?: ChildProcess;
}

export async function delegate(name: string, earlierFolder: string | undefined): Promise<Delegation> {
  if (!existsSync("/run/systemd/system")) {
    const own = cgroupOf(process.pid).memory;
    const folder = earlierFolder ?? (basename(own) === LEAF ? dirname(own) : own);
    enableControllers(folder);
    showMemoryLimitInLeaf(folder);
    return { folder };
  }
  // A scope of their own also lets sandboxes outlive the server's service or login session.
  const properties = SCOPE_PROPERTIES.map((property) => `--property=${property}`);
  const inNewScope = ["--scope", "--quiet", "--collect", `--unit=${name}-${Date.now()}`, ...properties];
  const anchor = earlierFolder
    ? await startAnchor("cat", [])
    : await startAnchor("systemd-run", [...inNewScope, "cat"]);
  const folder = earlierFolder ?? cgroupOf(anchor.pid!).memory;
  moveToLeaf(folder, [String(anchor.pid)]);
  enableControllers(folder);
  return { folder, anchor };
}

async function startAnchor(program: string, args: string[]): Promise<ChildProcess> {
  const anchor = spawn(program, args, { detached: true, cwd: "/" });
  anchor.stdin.on("error", () => undefined).write("\n");
  const complaint = await Promise.race([
    once(anchor.stdout, "data").then(() => undefined),
    text(anchor.stderr),
  ]);
  if (complaint === undefined) return anchor;
  throw new MissingRequirement(
    `systemd would not make a cgroup for sandboxes: ${complaint.trim()}`,
    'Check that "systemd-run --scope --property=Delegate=yes true" works as root.',
  );
}

function moveToLeaf(folder: string, pids: string[]): void {
  mkdirSync(join(folder, LEAF), { recursive: true });
  for (const pid of pids) {
    try {
      writeFileSync(join(folder, LEAF, "cgroup.procs"), pid);
    } catch (error) {
      if (!hasCode(error, "ESRCH")) throw error;
    }
  }
}

/** Programs size themselves by their own cgroup's limit, as the next server does, and not by its parent's. */
function showMemoryLimitInLeaf(folder: string): void {
  const copy = join(folder, LEAF, "memory.max");
  if (existsSync(copy)) writeFileSync(copy, readFileSync(join(folder, "memory.max")));
}

export const ENABLE_CONTROLLERS = V2_CONTROLLERS.map((controller) => `+${controller}`).join(" ");

export function enableControllers(folder: string): void {
  const offered = readFileSync(join(folder, "cgroup.controllers"), "utf8").split(/\s/);
  const missing = V2_CONTROLLERS.filter((controller) => !offered.includes(controller));
  if (missing.length > 0) {
    throw new MissingRequirement(
      `The cgroup ${folder} lacks controllers (${missing.join(", ")}), so limits cannot be enforced.`,
      "Enable them in its parent's cgroup.subtree_control, and remove any cgroup_disable= from the kernel's command line.",
    );
  }
  // A process that forks while it is being moved leaves its child behind, for the next round.
  for (let round = 0; round < MAX_MOVE_ROUNDS; round++) {
    try {
      writeFileSync(join(folder, "cgroup.subtree_control"), ENABLE_CONTROLLERS);
      return;
    } catch (error) {
      if (!hasCode(error, "EBUSY")) throw error;
    }
    // A process outside our PID namespace is listed as 0.
    moveToLeaf(folder, readFileSync(join(folder, "cgroup.procs"), "utf8").match(/^[1-9]\d*/gm) ?? []);
  }
  throw new MissingRequirement(
    `The cgroup ${folder} holds processes that cannot be moved out of it, so limits cannot be enforced.`,
    "Start the server in a cgroup that has no process from outside its PID namespace.",
  );
}
