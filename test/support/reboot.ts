/** Does to one test server's sandboxes what a reboot of the host would. */
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, renameSync, rmdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { hasCode } from "../../src/errors.ts";
import { until } from "./deadlines.ts";
import { cgroupsNamed, loopDevicesNaming, processesIn, serverGroupOf, subfolders } from "./host.ts";
import type { TestServer } from "./server.ts";

/**
 * Leaves the server running again. In a power cut the disks are put back as they were before the processes died,
 * so whatever the sandboxes' file systems had not written by then is lost.
 */
export async function reboot(server: TestServer, { powerCut = false } = {}): Promise<void> {
  await server.crash();
  const disks = powerCut ? disksOf(server) : [];
  for (const disk of disks) execFileSync("cp", ["--sparse=always", disk, `${disk}.at-the-cut`]);

  const ids = server.sandboxFolders();
  const inUse = ids.find((id) => cgroupsNamed(id).length > 0);
  if (inUse) await removeCgroups(serverGroupOf(inUse));
  await until("the disks to be let go", () => ids.flatMap(loopDevicesNaming).length === 0);

  for (const disk of disks) renameSync(`${disk}.at-the-cut`, disk);
  await server.restart();
}

function disksOf({ home }: TestServer): string[] {
  return subfolders(home.lanes)
    .flatMap(subfolders)
    .flatMap((folder) => readdirSync(folder).map((name) => join(folder, name)))
    .filter((path) => path.endsWith(".ext4"));
}

async function removeCgroups(name: string): Promise<void> {
  await until("the cgroups to go", () => {
    for (const pid of processesIn(name)) unlessRaced(() => process.kill(pid, "SIGKILL"));
    const folders = cgroupsNamed(name);
    // Under cgroup v1, a frozen process dies only once it is thawed.
    for (const file of folders.map((folder) => join(folder, "freezer.state")))
      if (existsSync(file)) unlessRaced(() => writeFileSync(file, "THAWED"));
    for (const folder of folders.toReversed()) unlessRaced(() => rmdirSync(folder));
    return folders.length === 0;
  });
}

function unlessRaced(action: () => unknown): void {
  try {
    action();
  } catch (error) {
    if (!hasCode(error, "ESRCH", "EBUSY", "ENOENT")) throw error;
  }
}
