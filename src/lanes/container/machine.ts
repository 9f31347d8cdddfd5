/** One container, seen from the host: a folder, a cgroup and a range of ids, all found by its id. */
import { once } from "node:events";
import { closeSync, constants, openSync } from "node:fs";
import { stat } from "node:fs/promises";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { hasCode } from "../../errors.ts";
import { SandboxGroup } from "../cgroups/sandbox-group.ts";
import type { CgroupTree } from "../cgroups/tree.ts";
import type { Cores } from "../cores.ts";
import type { IdRanges } from "../id-ranges.ts";
import type { Compute, Machine, MemoryUse } from "../lane.ts";
import type { Spawner } from "../spawner.ts";
import type { Step } from "../steps.ts";
import { DISK_NAME, SOCKET_NAME } from "./plan.ts";

/** Every sandbox's socket reads into this, in place of a new buffer each time. */
const READ_BUFFER = Buffer.allocUnsafeSlow(256 * 1024);

/** What all of a lane's containers draw on. */
export interface Shared {
  sandboxesFolder: string;
  runtimeStateFolder: string;
  spawner: Spawner;
  cgroups: CgroupTree;
  cores: Cores;
  idRanges: IdRanges;
}

export class ContainerMachine implements Machine {
  readonly id: string;
  readonly folder: string;
  readonly group: SandboxGroup;
  readonly #shared: Shared;

  constructor(id: string, shared: Shared) {
    this.id = id;
    this.folder = join(shared.sandboxesFolder, id);
    this.group = new SandboxGroup(shared.cgroups, id);
    this.#shared = shared;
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
    return (await stat(join(this.folder, DISK_NAME))).blocks * 512;
  }

  kill(): Promise<void> {
    return this.group.kill();
  }

  /** The mounts and the loop device go with the last process. The folder goes last, since recovery looks for it. */
  async destroy(): Promise<void> {
    const { spawner, cores, idRanges, runtimeStateFolder } = this.#shared;
    const paths = [...idRanges.release(this.folder), join(runtimeStateFolder, this.id), this.folder];
    cores.assign(this.id, []);
    await spawner.run([...this.group.removalSteps(), ...paths.map((path): Step => ["remove", path])]);
  }
}
