/**
 * What the checks share. They change systemd's state and leave their files to be thrown away with the guest,
 * so only `npm run test:cgroup2` runs them.
 */
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { Sandbox } from "e2b";
import { expect } from "vitest";
import { readConnection } from "../../../src/connection.ts";
import type { Home } from "../../../src/home.ts";
import { glovebox } from "../../cli/launcher.ts";
import { scaled } from "../../support/deadlines.ts";
import { cgroupsNamed, MiB } from "../../support/host.ts";
import { attempt, sh } from "../../support/shell.ts";

/** The trimmed output of a program that must succeed. */
export async function output(...[program = "", ...args]: string[]): Promise<string> {
  return (await promisify(execFile)(program, args)).stdout.trim();
}

export function unitProperty(unit: string, name: string): Promise<string> {
  return output("systemctl", "show", "--value", `--property=${name}`, unit);
}

export function createSmallSandbox(home: Home): Promise<Sandbox> {
  const { url, domain, apiKey } = readConnection(home, 0)!;
  return Sandbox.create({
    apiUrl: url,
    sandboxUrl: url,
    domain,
    apiKey,
    timeoutMs: scaled(300_000),
    requestTimeoutMs: scaled(60_000),
    metadata: { "glovebox.cpuCount": "1", "glovebox.memoryMB": "128" },
  });
}

export function cgroupFolderOf({ sandboxId }: Sandbox): string {
  const [folder] = cgroupsNamed(sandboxId);
  if (folder === undefined) throw new Error(`Sandbox ${sandboxId} has no cgroup.`);
  return folder;
}

/** The systemd scope that holds this sandbox, and every other of the same server. */
export function scopeOf(sandbox: Sandbox): string {
  return basename(join(cgroupFolderOf(sandbox), "../.."));
}

/** Asks the kernel, so it needs no server. */
export function expectSmallLimits(sandbox: Sandbox): void {
  const work = join(cgroupFolderOf(sandbox), "work");
  const read = (file: string) => readFileSync(join(work, file), "utf8").trim();
  expect(read("memory.max")).toBe(String(128 * MiB));
  expect(read("memory.swap.max")).toBe("0");
  expect(read("pids.max")).toBe("1024");
  expect(read("cpuset.cpus.effective")).toMatch(/^\d+$/);
}

export async function expectSmallLimitsToBite(sandbox: Sandbox): Promise<void> {
  expect(await sh(sandbox, "nproc")).toBe("1");
  expect((await attempt(sandbox, `python3 -c 'b"x" * (200 << 20)'`)).error).toMatch(/out of memory/i);
}

export async function expectStopToRemove(home: Home, scope: string): Promise<void> {
  expect(await unitProperty(scope, "ActiveState")).toBe("active");

  const { status, stderr } = await glovebox(home, ["stop", "--kill"]);

  expect(status, stderr).toBe(0);
  await expect.poll(() => unitProperty(scope, "LoadState")).toBe("not-found");
  expect(cgroupsNamed(scope)).toEqual([]);
}
