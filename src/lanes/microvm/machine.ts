/** One virtual machine: its disks, and the VMM that runs it, if one does. */
import { existsSync } from "node:fs";
import { readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { newId } from "../../ids.ts";
import { diskBytesOf, entriesIn } from "../../trees.ts";
import { diskName, isDiskName } from "../container/disk.ts";
import { stageSteps } from "../container/stage.ts";
import { volumeFlushSteps } from "../container/volumes.ts";
import { formatSteps } from "../ext4.ts";
import type {
  Blueprint,
  Capture,
  Demise,
  FileChange,
  LayerSize,
  Machine,
  MemoryUse,
  Mount,
} from "../lane.ts";
import { MIB } from "../lane.ts";
import { LayerTool } from "../layer-tool.ts";
import { dialLine } from "../line.ts";
import type { Step } from "../steps.ts";
import { exportCopy, exportFrom } from "./export.ts";
import { spansOf } from "./extents.ts";
import { bootPlan, FLUSH_PLAN, FREEZE_PLAN, thawPlan } from "./guest-plans.ts";
import type { GuestStep } from "./guest-steps.ts";
import { VmMemory } from "./memory.ts";
import type { Passthrough } from "./passthrough.ts";
import { BOOT_MS, GUEST_MS, VmmGoneError } from "./patience.ts";
import { OWN_FILES } from "./qemu.ts";
import type { Shared } from "./shared.ts";
import { Vmm } from "./vmm.ts";
import { BUCKET_SCRATCH } from "./volumes.ts";

const FLUSH_MS = 120_000;
const COMPARISON_RESERVE_BYTES = 1024 * MIB;

export class VirtualMachine implements Machine {
  readonly id: string;
  readonly memory: VmMemory;
  readonly #vmm: Vmm;
  readonly #shared: Shared;
  readonly #passthrough: Passthrough | undefined;
  #disk = 0;
  #exporting: AbortController | undefined;

  constructor(id: string, shared: Shared, passthrough?: Passthrough) {
    this.id = id;
    this.#passthrough = passthrough;
    this.#shared = shared;
    this.#vmm = new Vmm(id, shared);
    this.memory = new VmMemory(this.#vmm, shared, () => this.#diskPath());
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
    return dialLine(this.#vmm.own);
  }

  /** Resolves to what the guest says that the plan printed. */
  run(plan: GuestStep[], ms: number): Promise<string> {
    return this.#vmm.control.run(plan, ms);
  }

  resize(): Promise<void> {
    return Promise.reject(new Error("a virtual machine cannot be resized"));
  }

  reserveCpu(cpuCount: number): Promise<void> {
    return this.#vmm.group.reserveCpu(cpuCount);
  }

  cpuTimeMs(): number {
    return this.#vmm.group.cpuTimeMs();
  }

  /** The guest's own figures would be whatever it liked. */
  memoryUse(): Promise<MemoryUse> {
    return this.#vmm.group.memoryUse("agent");
  }

  async hostDiskBytes(): Promise<number> {
    const writable = [OWN_FILES.export, OWN_FILES.state, BUCKET_SCRATCH].map((name) =>
      join(this.#vmm.own, name),
    );
    const files = await Promise.all([
      stat(this.#diskPath()),
      ...writable.map((path) => stat(path).catch(() => undefined)),
    ]);
    return files.reduce((sum, file) => sum + (file?.blocks ?? 0) * 512, 0);
  }

  isAlive(): Promise<boolean> {
    return this.#vmm.group.hasAgent();
  }

  demise(): Promise<Demise | undefined> {
    return this.#vmm.demise();
  }

  async freeze(): Promise<void> {
    if (!(await this.#vmm.isRunning())) return;
    await this.#vmm.control.run(FREEZE_PLAN, GUEST_MS).catch(async (error: unknown) => {
      await this.thaw();
      throw error;
    });
  }

  /** A guest that does not answer has only itself to blame, and must not hold up the host. */
  async thaw(): Promise<void> {
    if (!(await this.isAlive())) return;
    await this.memory.discard();
    const { monitor, control, group } = this.#vmm;
    await group.thaw();
    await monitor
      .ask("cont")
      .then(() => control.run(thawPlan(), GUEST_MS))
      .catch(() => undefined);
  }

  async flush(mounts: Mount[]): Promise<void> {
    const { monitor, control, group } = this.#vmm;
    if (await this.#vmm.isRunning())
      await control.run(FLUSH_PLAN, FLUSH_MS).finally(() => monitor.ask("stop"));
    // The host does not take the VMM's word that it has stopped.
    if (await this.isAlive()) await group.freeze();
    await this.#shared.spawner.run([
      ...this.#settleDiskSteps(this.#diskPath()),
      ...(mounts.length > 0 ? [...stageSteps(), ...volumeFlushSteps(mounts)] : []),
    ]);
  }

  async keepDisk(disk: number): Promise<boolean> {
    this.#disk = disk;
    if (!existsSync(this.#diskPath())) return false;
    const { folder } = this.#vmm;
    const others = (await readdir(folder)).filter((name) => isDiskName(name) && name !== diskName(disk));
    await Promise.all(others.map((name) => rm(join(folder, name))));
    return true;
  }

  /** Always all that it has written. */
  async capture({ id, since, folder, reserveBytes }: Capture): Promise<LayerSize | undefined> {
    if (since) return undefined;
    await this.#export(id, reserveBytes);
    return { bytes: await diskBytesOf(folder), entries: await entriesIn(folder) };
  }

  async compare(own: string[], other: string[], maxChanges: number): Promise<FileChange[]> {
    const { spawner, programsFolder, layers } = this.#shared;
    const id = newId("draft-");
    try {
      await this.#export(id, COMPARISON_RESERVE_BYTES);
      const [now, scratchFile] = [[...own, layers.folderOf(id)], join(this.#vmm.folder, "changes")];
      const tool = new LayerTool(spawner, programsFolder);
      return await layers.inLine(() => tool.compare(now, other, maxChanges, scratchFile));
    } finally {
      await layers.remove(id);
    }
  }

  kill(): Promise<void> {
    this.#exporting?.abort(new VmmGoneError());
    return this.#vmm.group.killAll();
  }

  async stop(): Promise<void> {
    await this.#vmm.end();
    await this.memory.discard();
  }

  destroy(): Promise<void> {
    return this.#vmm.end(this.#vmm.folder);
  }

  async #start(blueprint: Blueprint, newDisk: number | undefined): Promise<void> {
    const { image, resources, mounts = [], isDurable, memory } = blueprint;
    const { erofs, tools, limits } = this.#shared;
    const vmm = this.#vmm;
    const disk = this.#diskPath(newDisk);
    // A disk that replaces another must be there after a power cut, since the record will name it.
    const settling = isDurable || newDisk ? this.#settleDiskSteps(disk) : [];
    if (memory) return this.memory.restore(memory, blueprint, disk, settling);

    const extents = [
      tools,
      ...(await Promise.all(image.layerFolders.map((folder) => erofs.extentOf(folder)))),
    ];
    // Only the guest ever repairs its disk, so each has a journal.
    const making = [...formatSteps(disk, resources.diskMiB, { hasJournal: true }), ...settling];
    const diskSteps = newDisk === undefined ? [] : making;
    const launch = {
      compute: resources,
      disk,
      diskBytes: resources.diskMiB * MIB,
      diskSteps,
      extents,
      mounts,
      passthrough: this.#passthrough,
    };
    await vmm.launch(launch, async () => {
      await this.memory.noteLaunch(launch, resources);
      await vmm.monitor.ask("cont");
      await vmm.control.run(
        bootPlan({ spans: spansOf(extents), memoryMiB: resources.memoryMiB, limits, mounts }),
        BOOT_MS,
      );
      await vmm.control.run(thawPlan(), GUEST_MS);
    });
  }

  async #export(layerId: string, reserveBytes: number): Promise<void> {
    const order = { layerId, disk: this.#diskPath(), reserveBytes };
    await ((await this.#vmm.isRunning())
      ? exportFrom(this.#shared, this.#vmm, order)
      : exportCopy(this.#shared, order, (this.#exporting = new AbortController()).signal));
  }

  #diskPath(disk = this.#disk): string {
    return join(this.#vmm.folder, diskName(disk));
  }

  #settleDiskSteps(disk: string): Step[] {
    return [disk, this.#vmm.folder, this.#shared.sandboxesFolder].map((path) => ["sync", path]);
  }
}
