/** The cgroup that holds all of one data folder's sandboxes, and keeps them from crowding out the host. */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { writeFileAtomically } from "../../atomic-file.ts";
import { GloveboxError, hasCode } from "../../errors.ts";
import { parseCoreList } from "../cores.ts";
import { MIB, MissingRequirement } from "../lane.ts";
import { delegate, type Delegation, enableControllers } from "./delegation.ts";
import { type Dialect, dialectOf } from "./dialects.ts";
import { cgroupOf, cgroupVersion, distinct, type Folders, foldersFrom } from "./hierarchies.ts";

export interface CgroupTree {
  dialect: Dialect;
  folders: Folders;
  cores: number[];
  /** The memory nodes, which a v1 cpuset must be told. */
  memoryNodes: string;
  /** The ids of the sandboxes that have a cgroup. */
  list(): string[];
  /** Throws if something else has removed the tree. */
  checkPresent(): void;
  /** Removes the tree, unless sandboxes are in it. */
  close(): void;
}

/** The share of the host's process ids that sandboxes may take together. */
export const PID_SHARE = 0.75;

const read = (folder: string, file: string): string => readFileSync(join(folder, file), "utf8").trim();
const recordOf = (stateFolder: string): string => join(stateFolder, "cgroups.json");
const nameOf = (stateFolder: string): string =>
  `glovebox-${createHash("sha256").update(stateFolder).digest("hex").slice(0, 12)}`;

/** The tree's folders that are still there. It makes none. */
export function recordedCgroups(stateFolder: string): string[] {
  const folders = readRecord(recordOf(stateFolder), nameOf(stateFolder));
  return folders ? distinct(folders).filter((folder) => existsSync(folder)) : [];
}

/** Where the tree is goes on record in `stateFolder`, because the next server may start in another cgroup. */
export async function openCgroupTree(stateFolder: string, memoryMiB: number): Promise<CgroupTree> {
  const [name, recordPath] = [nameOf(stateFolder), recordOf(stateFolder)];
  const version = cgroupVersion();
  const earlier = readRecord(recordPath, name);

  let delegation: Delegation | undefined;
  try {
    if (version === 2) delegation = await delegate(name, earlier && dirname(earlier.memory));
    const own = cgroupOf(process.pid);
    const folders = foldersFrom((controller) => {
      const recorded = earlier?.[controller];
      return recorded && existsSync(recorded) ? recorded : join(delegation?.folder ?? own[controller], name);
    });
    writeFileAtomically(recordPath, JSON.stringify({ version: 1, folders }));
    return makeTree(version, folders, memoryMiB, () => delegation?.anchor?.stdin?.end());
  } catch (cause) {
    delegation?.anchor?.kill();
    if (!hasCode(cause, "EROFS", "EACCES", "EPERM")) throw cause;
    throw new MissingRequirement(
      "The cgroup file system is not writable, so limits cannot be enforced.",
      "Run as root on the host, or start the container with --privileged.",
      { cause },
    );
  }
}

function readRecord(path: string, name: string): Folders | undefined {
  if (!existsSync(path)) return undefined;
  const { folders } = JSON.parse(readFileSync(path, "utf8")) as { folders: Folders };
  // A copy of a data folder must not take the original's sandboxes for its own.
  const isOurs = distinct(folders).every((folder) => folder.endsWith(`/${name}`));
  return isOurs && distinct(folders).some((folder) => existsSync(folder)) ? folders : undefined;
}

function makeTree(
  version: 1 | 2,
  folders: Folders,
  memoryMiB: number,
  releaseAnchor: () => void,
): CgroupTree {
  for (const folder of distinct(folders)) mkdirSync(folder, { recursive: true });
  const dialect = dialectOf(version, folders.memory);
  const set = (folder: string, file: string, value: string | number): void =>
    writeFileSync(join(folder, file), String(value));

  if (version === 2) {
    enableControllers(folders.memory);
  } else {
    for (const kind of ["cpus", "mems"]) {
      set(folders.cpuset, `cpuset.${kind}`, read(dirname(folders.cpuset), `cpuset.effective_${kind}`));
    }
  }
  set(folders.memory, dialect.memoryLimitFile, memoryMiB * MIB);
  const hostPids = Math.min(
    ...["pid_max", "threads-max"].map((file) => Number(read("/proc/sys/kernel", file))),
  );
  set(folders.pids, "pids.max", Math.floor(hostPids * PID_SHARE));

  // systemd removes the tree when it stops the scope, as it does at shutdown.
  const remaining = (): string[] => distinct(folders).filter((folder) => existsSync(folder));
  const children = (folder: string): string[] =>
    readdirSync(folder, { withFileTypes: true }).flatMap((entry) =>
      entry.isDirectory() ? [entry.name] : [],
    );
  const list = (): string[] => [...new Set(remaining().flatMap(children))];
  return {
    dialect,
    folders,
    cores: parseCoreList(read(folders.cpuset, dialect.effectiveCoresFile)),
    memoryNodes: read(folders.cpuset, "cpuset.mems"),
    list,
    checkPresent() {
      if (remaining().length === distinct(folders).length) return;
      throw new GloveboxError(
        "lane_unavailable",
        `The cgroup for sandboxes (${folders.memory}) was removed, so limits cannot be enforced. Restart the server.`,
      );
    },
    close() {
      if (list().length === 0) for (const folder of remaining()) rmdirSync(folder);
      releaseAnchor();
    },
  };
}
