/** A sandbox's state as the API tells it, and as the kernel does. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { cgroupsNamed, processesIn } from "../support/host.ts";
import type { TestServer } from "../support/server.ts";

export type State = "running" | "frozen" | "stored" | "ended";

export async function stateOf(server: TestServer, id: string): Promise<State> {
  const { status, body } = await server.api("GET", `/sandboxes/${id}`);
  if (status === 404) return "ended";
  if (status !== 200) throw new Error(`Describing ${id} gave ${status}: ${JSON.stringify(body)}`);
  return body.state === "running" ? "running" : body.pauseMode === "full" ? "frozen" : "stored";
}

export function stateOnHost(server: TestServer, id: string): State | "half removed" {
  const [cgroups, hasFolder] = [cgroupsNamed(id), server.sandboxFolders().includes(id)];
  if (cgroups.length === 0) return hasFolder ? "stored" : "ended";
  if (!hasFolder || processesIn(id).length === 0) return "half removed";
  const switches = cgroups.flatMap((folder) => [
    join(folder, "freezer.state"),
    join(folder, "cgroup.freeze"),
  ]);
  return switches.some((path) => existsSync(path) && /^[F1]/.test(readFileSync(path, "utf8")))
    ? "frozen"
    : "running";
}

export async function committedMemoryMB(server: TestServer): Promise<number> {
  return (await server.api("GET", "/capabilities")).body.capacity.committedMemoryMB;
}
