/** What the host's kernel says about servers and sandboxes. Works with cgroup v1, hybrid and v2. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { hasCode } from "../../src/errors.ts";

export const MiB = 2 ** 20;

/** Processes and cgroups come and go while they are being read. */
export function unlessGone<T>(read: () => T, fallback: T): T {
  try {
    return read();
  } catch (error) {
    if (hasCode(error, "ENOENT", "ESRCH", "ENODEV", "ENXIO", "EINVAL")) return fallback;
    throw error;
  }
}

const read = (path: string) => unlessGone(() => readFileSync(path, "utf8"), "");

export function subfolders(folder: string): string[] {
  return unlessGone(() => readdirSync(folder, { withFileTypes: true }), [])
    .filter((entry) => entry.isDirectory())
    .map((entry) => join(folder, entry.name));
}

function descendants(folder: string): string[] {
  return subfolders(folder).flatMap((child) => [child, ...descendants(child)]);
}

/** The cgroups, in every hierarchy, that have `name` in their path. Parents come first. */
export function cgroupsNamed(name: string): string[] {
  return descendants("/sys/fs/cgroup").filter((path) => path.includes(name));
}

/** The host's pids for the processes in those cgroups. */
export function processesIn(name: string): number[] {
  const lines = cgroupsNamed(name).flatMap((path) => read(join(path, "cgroup.procs")).split("\n"));
  return [...new Set(lines.filter(Boolean).map(Number))];
}

/** A line of `/proc/<pid>/status`, or nothing once the process is gone. */
export function statusField(pid: number, field: string): string | undefined {
  return new RegExp(`^${field}:[ \\t]*(.*)$`, "m").exec(read(`/proc/${pid}/status`))?.[1];
}

export function isAlive(pid: number): boolean {
  return !/^[ZX]/.test(statusField(pid, "State") ?? "X");
}

export function residentMiB(pid: number): number {
  return Number.parseInt(statusField(pid, "VmRSS") ?? "") / 1024;
}

/** The most memory that the process has ever held. */
export function peakResidentMiB(pid: number): number {
  return Number.parseInt(statusField(pid, "VmHWM") ?? "") / 1024;
}

export function descriptorCount(pid: number): number {
  return readdirSync(`/proc/${pid}/fd`).length;
}

/** The host's pid for the process that a sandbox knows as `innerPid`. */
export function hostPid(sandboxId: string, innerPid: number): number {
  const pid = processesIn(sandboxId).find((candidate) =>
    statusField(candidate, "NSpid")?.endsWith(`\t${innerPid}`),
  );
  if (pid === undefined) throw new Error(`Sandbox ${sandboxId} has no process ${innerPid}.`);
  return pid;
}

/** Signals from outside whatever runs the sandbox in its lane. */
export function signalRuntime(sandboxId: string, signal: NodeJS.Signals): void {
  for (const pid of processesIn(sandboxId)) unlessGone(() => process.kill(pid, signal), false);
}

/** Kills from outside whatever runs the sandbox in its lane. */
export function killRuntime(sandboxId: string): void {
  signalRuntime(sandboxId, "SIGKILL");
}

/** All that a sandbox has used, by the host's count. */
export function cpuSecondsOf(sandboxId: string): number {
  const folders = cgroupsNamed(sandboxId).filter((path) => path.endsWith(sandboxId));
  const [nanoseconds] = folders.map((path) => read(join(path, "cpuacct.usage"))).filter(Boolean);
  if (nanoseconds) return Number(nanoseconds) / 1e9;
  return Number(/usage_usec (\d+)/.exec(read(join(folders[0]!, "cpu.stat")))![1]) / 1e6;
}

export function mountsNaming(text: string): string[] {
  return read("/proc/self/mountinfo")
    .split("\n")
    .filter((line) => line.includes(text));
}

/** The loop devices whose backing file has `text` in its path. */
export function loopDevicesNaming(text: string): string[] {
  return readdirSync("/sys/block").filter((name) =>
    read(`/sys/block/${name}/loop/backing_file`).includes(text),
  );
}

/** Everything on the host that is named after a sandbox. All of it is empty once the sandbox is cleaned up. */
export function tracesOf(home: string, sandboxId: string) {
  return {
    folders: descendants(join(home, "lanes")).filter((path) => path.includes(sandboxId)),
    cgroups: cgroupsNamed(sandboxId),
    mounts: mountsNaming(sandboxId),
    loopDevices: loopDevicesNaming(sandboxId),
  };
}

export const NO_TRACES = { folders: [], cgroups: [], mounts: [], loopDevices: [] };

/** The name of the cgroup that holds this sandbox and every other of the same server. */
export function serverGroupOf(sandboxId: string): string {
  const name = cgroupsNamed(sandboxId)[0]
    ?.split("/")
    .findLast((part) => part.startsWith("glovebox-"));
  if (name === undefined) throw new Error(`Sandbox ${sandboxId} has no cgroup.`);
  return name;
}
