/** One container, seen from the host: a folder, a cgroup and a range of ids, all found by its id. */
import { once } from "node:events";
import { closeSync, constants, existsSync, openSync } from "node:fs";
import { mkdir, readdir, rm, stat } from "node:fs/promises";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { hasCode } from "../../errors.ts";
import { SandboxGroup } from "../cgroups/sandbox-group.ts";
import type { Ground } from "../ground.ts";
import type {
  Blueprint,
  Capture,
  Compute,
  FileChange,
  LaneLimits,
  LayerSize,
  Machine,
  MemoryUse,
  Mount,
} from "../lane.ts";
import { LayerTool } from "../layer-tool.ts";
import type { Step } from "../steps.ts";
import { findBucketHost } from "./buckets.ts";
import { diskName, isDiskName } from "./disk.ts";
import { planContainer, SOCKET_NAME } from "./plan.ts";
import { explainRuntimeFailure } from "./runtime.ts";
import { DISK, stageSteps, UPPER } from "./stage.ts";
import { countBuckets, explainMountFailure, volumeFlushSteps, volumeSteps } from "./volumes.ts";

/** Every sandbox's socket reads into this, in place of a new buffer each time. */
const READ_BUFFER = Buffer.allocUnsafeSlow(256 * 1024);

const MAX_START_MS = 60_000;
const INDEX_PREFIX = "index-";

/** What all of a lane's containers draw on. */
export interface Shared extends Ground {
  sandboxesFolder: string;
  limits: LaneLimits;
}

export class ContainerMachine implements Machine {
  readonly id: string;
  readonly folder: string;
  readonly group: SandboxGroup;
  readonly #shared: Shared;
  #disk = 0;

  constructor(id: string, shared: Shared) {
    this.id = id;
    this.folder = join(shared.sandboxesFolder, id);
    this.group = new SandboxGroup(shared.cgroups, id);
    this.#shared = shared;
  }

  async create(blueprint: Blueprint): Promise<void> {
    await mkdir(this.folder, { mode: 0o700 });
    await this.#start(blueprint, 0);
  }

  async restart(blueprint: Blueprint, newDisk?: number): Promise<void> {
    try {
      await this.#start(blueprint, newDisk);
    } catch (error) {
      await this.stop();
      throw error;
    }
  }

  async dial(): Promise<Duplex | undefined> {
    let folder;
    try {
      // A socket's address holds 107 bytes, and the data folder's path may be longer.
      folder = openSync(this.folder, constants.O_DIRECTORY);
      const socket: Socket = connect({
        path: `/proc/self/fd/${folder}/${SOCKET_NAME}`,
        onread: {
          buffer: READ_BUFFER,
          callback: (size) => socket.emit("data", READ_BUFFER.subarray(0, size)) || true,
        },
      });
      await once(socket, "connect");
      return socket;
    } catch (error) {
      if (hasCode(error, "ENOENT", "ECONNREFUSED")) return undefined;
      throw error;
    } finally {
      if (folder !== undefined) closeSync(folder);
    }
  }

  async resize({ cpuCount, memoryMiB }: Compute): Promise<void> {
    await this.group.setMemory(memoryMiB);
    const cores = this.#shared.cores.choose(this.id, cpuCount);
    this.#shared.cores.assign(this.id, cores);
    await this.group.setCores(cores);
  }

  cpuTimeMs(): number {
    return this.group.cpuTimeMs();
  }

  memoryUse(): Promise<MemoryUse> {
    return this.group.memoryUse();
  }

  async hostDiskBytes(): Promise<number> {
    return (await stat(this.#diskPath())).blocks * 512;
  }

  isAlive(): Promise<boolean> {
    return this.group.hasAgent();
  }

  freeze(): Promise<void> {
    return this.group.freeze();
  }

  thaw(): Promise<void> {
    return this.group.thaw();
  }

  async flush(mounts: Mount[]): Promise<void> {
    await this.#shared.spawner.run([
      ...this.#reachDiskSteps(),
      ["sync-file-system", DISK],
      ...this.#settleDiskSteps(this.#diskPath()),
      ...volumeFlushSteps(mounts),
    ]);
  }

  async keepDisk(disk: number): Promise<boolean> {
    this.#disk = disk;
    if (!existsSync(this.#diskPath())) return false;
    await this.#removeFiles((name) => isDiskName(name) && name !== diskName(disk));
    return true;
  }

  async capture({ id, since, folder, reserveBytes }: Capture): Promise<LayerSize | undefined> {
    await this.#removeFiles((name) => name.startsWith(INDEX_PREFIX) && name !== INDEX_PREFIX + since);
    const [index, lastIndex] = [id, since].map((name) => name && join(this.folder, INDEX_PREFIX + name));
    return this.#layerTool().capture({ folder, reserveBytes, upper: UPPER, index: index!, lastIndex });
  }

  compare(own: string[], other: string[], maxChanges: number): Promise<FileChange[]> {
    return this.#layerTool().compare([...own, UPPER], other, maxChanges, join(this.folder, "changes"));
  }

  kill(): Promise<void> {
    return this.group.kill();
  }

  stop(): Promise<void> {
    return this.#stopAndRemove(join(this.folder, SOCKET_NAME));
  }

  destroy(): Promise<void> {
    return this.#stopAndRemove(this.folder);
  }

  async #start(
    { image, resources, mounts = [], isDurable = false }: Blueprint,
    newDisk?: number,
  ): Promise<void> {
    const { spawner, cores, idRanges, disks, limits, runtime, runtimeStateFolder, programsFolder } =
      this.#shared;
    const { id, folder, group } = this;
    const buckets = countBuckets(mounts);
    const bucketHost = buckets > 0 ? await findBucketHost(programsFolder) : undefined;
    const chosenCores = cores.choose(id, resources.cpuCount);
    cores.assign(id, chosenCores);
    const firstId = await idRanges.claim(folder);
    const disk = this.#diskPath(newDisk);
    const diskSteps =
      newDisk === undefined
        ? disks.reopeningSteps(disk)
        : [
            ...disks.creationSteps(disk, resources.diskMiB, isDurable),
            // A disk that replaces another must be there after a power cut, since the record will name it.
            ...(isDurable || newDisk > 0 ? this.#settleDiskSteps(disk) : []),
          ];
    const plan = planContainer({
      id,
      folder,
      firstId,
      group,
      limits: { cores: chosenCores, memoryMiB: resources.memoryMiB, processes: limits.processes, buckets },
      sharedMemoryMiB: limits.sharedMemoryMiB,
      diskSteps,
      layerFolders: image.layerFolders,
      volumeSteps: volumeSteps(mounts, { firstId, group, bucketHost }),
      agentProgram: join(programsFolder, "agent"),
      runtime,
      runtimeStateFolder,
    });
    // The runtime reads a root that a sandbox may have written, and must not be held there for ever.
    const deadline = setInterval(() => void group.killAll().catch(() => undefined), MAX_START_MS);
    try {
      await spawner.run(plan);
    } catch (error) {
      throw explainMountFailure(error) ?? explainRuntimeFailure(error) ?? error;
    } finally {
      clearInterval(deadline);
    }
  }

  /** The mounts and the loop device go with the last process. `path` goes last, since recovery looks for the folder. */
  async #stopAndRemove(path: string): Promise<void> {
    const { spawner, cores, idRanges, runtimeStateFolder } = this.#shared;
    const paths = [...idRanges.release(this.folder), join(runtimeStateFolder, this.id), path];
    cores.assign(this.id, []);
    await this.group.kill();
    await spawner.run([...this.group.removalSteps(), ...paths.map((each): Step => ["remove", each])]);
  }

  #diskPath(disk = this.#disk): string {
    return join(this.folder, diskName(disk));
  }

  #reachDiskSteps(): Step[] {
    return [...stageSteps(), ...this.#shared.disks.reopeningSteps(this.#diskPath())];
  }

  #settleDiskSteps(disk: string): Step[] {
    return [disk, this.folder, this.#shared.sandboxesFolder].map((path) => ["sync", path]);
  }

  #layerTool(): LayerTool {
    return new LayerTool(this.#shared.spawner, this.#shared.programsFolder, this.#reachDiskSteps());
  }

  async #removeFiles(matches: (name: string) => boolean): Promise<void> {
    const names = (await readdir(this.folder)).filter(matches);
    await Promise.all(names.map((name) => rm(join(this.folder, name))));
  }
}
