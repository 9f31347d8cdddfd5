/** What a server at rest takes of its host. */
import { execFileSync } from "node:child_process";
import { readFileSync, statSync } from "node:fs";
import { basename } from "node:path";
import {
  cgroupsNamed,
  descriptorCount,
  loopDevicesNaming,
  processesIn,
  residentMiB,
} from "../../test/support/host.ts";
import type { TestServer } from "../../test/support/server.ts";

export type Census = Record<keyof typeof ALLOWED_GROWTH, number>;

const ALLOWED_GROWTH = {
  // V8's compiled code, SQLite's caches, and the pages of Node itself that have been used since.
  "the server's memory, MiB": 64,
  // Clients' idle connections, and the threads that read the database.
  "its descriptors": 16,
  mounts: 0,
  cgroups: 0,
  "processes in those": 0,
  "loop devices": 0,
  "the rest of the data folder, MiB": 0.5,
  // ext4 never shrinks a folder, and uses the room again.
  "the recordings' empty folder, MiB": Infinity,
  // It has the ledger, and the ended sandboxes.
  "the database, MiB": Infinity,
};

/** `group` is the name of the cgroup that has its sandboxes. */
export function censusOf({ pid, home }: TestServer, group: string): Census {
  const sizeOf = (...args: string[]): number =>
    Number.parseInt(execFileSync("du", ["--summarize", "--block-size=1K", ...args], { encoding: "utf8" })) /
    1024;
  const folderMiB = statSync(home.recordings).blocks / 2048;
  return {
    "the server's memory, MiB": residentMiB(pid),
    "its descriptors": descriptorCount(pid),
    mounts: readFileSync(`/proc/${pid}/mountinfo`, "utf8").trim().split("\n").length,
    cgroups: cgroupsNamed(group).length,
    "processes in those": processesIn(group).length,
    "loop devices": loopDevicesNaming(basename(home.root)).length,
    "the rest of the data folder, MiB": sizeOf(`--exclude=${home.store}`, home.root) - folderMiB,
    "the recordings' empty folder, MiB": folderMiB,
    "the database, MiB": sizeOf(home.store),
  };
}

export function growthsOf(before: Census, after: Census): string[] {
  return (Object.keys(ALLOWED_GROWTH) as (keyof Census)[])
    .filter((name) => after[name] - before[name] > ALLOWED_GROWTH[name])
    .map((name) => `Grew: ${name}, from ${before[name]} to ${after[name]}.`);
}
