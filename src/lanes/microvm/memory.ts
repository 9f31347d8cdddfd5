/**
 * A VM's saved memory is a folder: its RAM, its devices' state and, unless the machine's own goes with it, a disk.
 * A restore maps the RAM privately, so all that are restored from one folder share the pages that they only read.
 */
import { existsSync } from "node:fs";
import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { type Blueprint, type MachineMemory, MIB, type Resources } from "../lane.ts";
import { manifestIn, type MemoryNeeds, mismatch, readManifest, writeManifest } from "../memory-image.ts";
import type { Step } from "../steps.ts";
import type { Extent } from "./extents.ts";
import { GUEST_MS, VmmGoneError } from "./patience.ts";
import { renewalPlan, thawPlan } from "./guest-plans.ts";
import { IN_JAIL, OWN_FILES, ramMiBOf } from "./qemu.ts";
import { diskCopyStep, START_RESERVE_BYTES, withinRoom } from "./room.ts";
import type { Shared } from "./shared.ts";
import type { Launch } from "./vmm-plans.ts";
import type { Vmm } from "./vmm.ts";

const [RAM, STATE, DISK] = ["ram", "state", "disk"];
const extentName = (index: number): string => `extent-${index}`;
/** The gate's layer is among these. It changes with the host's settings, so it cannot be made again. */
const MAX_CARRIED_EXTENT_BYTES = 2 * MIB;
const MAX_STATE_BYTES = 16 * MIB;
const READABLE = 0o644;

/** What the guest in a memory takes for granted. */
interface Fittings {
  resources: Resources;
  extents: Omit<Extent, "path">[];
}

/** Kept beside a running VMM, which may have come from an earlier kit. */
interface Provenance extends Fittings {
  needs: MemoryNeeds;
  hasVolumes: boolean;
}

export class VmMemory implements MachineMemory {
  readonly #vmm: Vmm;
  readonly #shared: Shared;
  readonly #diskPath: () => string;
  readonly #provenanceFile: string;
  readonly savedFolder: string;

  constructor(vmm: Vmm, shared: Shared, diskPath: () => string) {
    this.#vmm = vmm;
    this.#shared = shared;
    this.#diskPath = diskPath;
    this.#provenanceFile = join(vmm.own, "provenance.json");
    this.savedFolder = join(vmm.folder, "saved");
  }

  noteLaunch({ extents, mounts }: Launch, resources: Resources): Promise<void> {
    const provenance: Provenance = {
      resources,
      extents: extents.map(({ bytes, digest }) => ({ bytes, digest })),
      needs: this.#shared.needs,
      hasVolumes: mounts.length > 0,
    };
    return writeFile(this.#provenanceFile, JSON.stringify(provenance));
  }

  async obstacle(): Promise<string | undefined> {
    if (this.isSaved()) return undefined;
    const { needs, hasVolumes } = await this.#provenance();
    if (hasVolumes) return "it has volumes";
    return isDeepStrictEqual(needs, this.#shared.needs)
      ? undefined
      : `it runs on ${needs.runtime}, which this host has since replaced`;
  }

  async copyTo(folder: string, reserveBytes: number): Promise<void> {
    const copyDisk = diskCopyStep(this.#diskPath(), join(folder, DISK), reserveBytes);
    const diskBytes = await blocksOf(this.#diskPath());
    if (!this.isSaved()) return this.#write(folder, reserveBytes, diskBytes, [copyDisk]);
    const names = await readdir(this.savedFolder);
    const copy = (name: string): Step => [
      "copy-sparse",
      join(this.savedFolder, name),
      join(folder, name),
      READABLE,
      reserveBytes,
    ];
    const bytes = diskBytes + (await blocksOf(join(this.savedFolder, RAM)));
    await this.#fill(folder, bytes, reserveBytes, () =>
      this.#shared.spawner.run([["mkdir", folder, 0o700], copyDisk, ...names.map(copy)]),
    );
  }

  async save(reserveBytes: number): Promise<void> {
    if (this.isSaved()) return;
    const { savedFolder } = this;
    await this.#shared.spawner.run([["remove", savedFolder]]);
    await this.#write(savedFolder, reserveBytes, 0, [], async () => {
      const names = await readdir(savedFolder);
      await this.#shared.spawner.run(names.map((name) => ["sync", join(savedFolder, name)]));
    });
    await this.#shared.spawner.run(
      [manifestIn(savedFolder), savedFolder, this.#vmm.folder].map((path) => ["sync", path]),
    );
  }

  isSaved(): boolean {
    return existsSync(manifestIn(this.savedFolder));
  }

  /** The disk is about to move on, so the memory must not come back after a power cut. */
  async discard(): Promise<void> {
    if (!existsSync(this.savedFolder)) return;
    await this.#shared.spawner.run([
      ["remove", manifestIn(this.savedFolder)],
      ["sync", this.savedFolder],
      ["remove", this.savedFolder],
    ]);
  }

  release(): Promise<void> {
    return this.#vmm.end();
  }

  async wake(blueprint: Blueprint): Promise<void> {
    const launch = await this.#launchFrom(this.savedFolder, blueprint);
    await this.#goOn(launch, blueprint, async () => {
      // Until QEMU has taken it in, a failure leaves the memory as it was.
      const giveUpAt = performance.now() + GUEST_MS;
      while ((await this.#vmm.monitor.ask("query-status")) === "inmigrate") {
        if (performance.now() > giveUpAt) throw new Error("the VMM did not take its state in");
        await sleep(1);
      }
      await this.discard();
    }).catch(async (error: unknown) => {
      await this.#vmm.end();
      throw error;
    });
  }

  /** Starts a machine from a copy. Its disk is made at `disk`, and `settling` follows that. */
  async restore(folder: string, blueprint: Blueprint, disk: string, settling: Step[]): Promise<void> {
    const diskSteps = [diskCopyStep(join(folder, DISK), disk, START_RESERVE_BYTES), ...settling];
    const launch = { ...(await this.#launchFrom(folder, blueprint)), disk, diskSteps };
    await withinRoom(folder, 0, START_RESERVE_BYTES, () => this.#goOn(launch, blueprint));
  }

  #goOn(launch: Launch, { resources }: Blueprint, beforeRunning?: () => Promise<void>): Promise<void> {
    const vmm = this.#vmm;
    return vmm.launch(launch, async () => {
      await Promise.all([this.noteLaunch(launch, resources), beforeRunning?.()]);
      await vmm.monitor.ask("cont");
      await vmm.control.run(renewalPlan(), GUEST_MS);
      // Apart, because the time that the first plan carried grew old while the guest came to.
      await vmm.control.run(thawPlan(), GUEST_MS);
    });
  }

  async #launchFrom(folder: string, { image, resources }: Blueprint): Promise<Launch> {
    const { needs, tools, erofs } = this.#shared;
    const fittings = await readManifest<Fittings>(folder, needs);
    const saved = { ram: join(folder, RAM), state: join(folder, STATE) };
    if ((await stat(saved.ram).catch(() => undefined))?.size !== ramMiBOf(resources) * MIB)
      throw mismatch("is damaged");
    const find = async ({ bytes, digest }: Fittings["extents"][number], index: number): Promise<Extent> => {
      const carried = join(folder, extentName(index));
      if (existsSync(carried)) return { path: carried, bytes, digest };
      const layerFolder = image.layerFolders[index - 1];
      const extent = layerFolder ? await erofs.extentOf(layerFolder) : tools;
      if (extent.digest !== digest)
        throw mismatch("rests on layers that are laid out otherwise on this host");
      return extent;
    };
    const extents = await Promise.all(fittings.extents.map(find));
    const disk = { disk: this.#diskPath(), diskBytes: resources.diskMiB * MIB, diskSteps: [] };
    return { ...disk, compute: resources, extents, mounts: [], saved };
  }

  /** `more` is done while the VM stands still, and writes `moreBytes`. */
  async #write(
    folder: string,
    reserveBytes: number,
    moreBytes: number,
    more: Step[],
    beforeManifest?: () => Promise<void>,
  ): Promise<void> {
    const { monitor, group, own } = this.#vmm;
    const [{ needs, resources, extents }, pid] = await Promise.all([this.#provenance(), group.agentPid()]);
    if (!pid) throw new VmmGoneError();
    const state = join(own, OWN_FILES.state);
    const carry = ({ bytes }: Fittings["extents"][number], index: number): Step[] =>
      bytes > MAX_CARRIED_EXTENT_BYTES
        ? []
        : [
            [
              "copy-sparse",
              `/proc/${pid}/root${IN_JAIL.extent(index)}`,
              join(folder, extentName(index)),
              READABLE,
            ],
          ];
    const [wasRunning, wasHeld] = await Promise.all([this.#vmm.isRunning(), group.isFrozen()]);
    await this.#fill(folder, moreBytes, reserveBytes, async () => {
      try {
        await group.thaw();
        await monitor.ask("stop");
        // Despite its name it needs no Xen. It is the one command that saves the devices without the RAM.
        await monitor.ask("xen-save-devices-state", {
          filename: join(IN_JAIL.own, OWN_FILES.state),
          live: false,
        });
        if ((await stat(state)).size > MAX_STATE_BYTES) throw new Error("the VMM wrote too much state");
        await this.#shared.spawner.run([
          ["mkdir", folder, 0o700],
          ["copy-sparse", state, join(folder, STATE), READABLE],
          ...more,
          ...extents.flatMap(carry),
          ["save-memory", join(folder, RAM), pid, IN_JAIL.ram, reserveBytes],
        ]);
      } finally {
        if (wasRunning) await monitor.ask("cont");
        if (wasHeld) await group.freeze();
      }
      await beforeManifest?.();
      await writeManifest(folder, needs, { resources, extents } satisfies Fittings);
    });
  }

  /** Leaves no folder if `write` fails. */
  async #fill(
    folder: string,
    bytes: number,
    reserveBytes: number,
    write: () => Promise<unknown>,
  ): Promise<void> {
    await withinRoom(dirname(folder), bytes, reserveBytes, write).catch(async (error: unknown) => {
      await this.#shared.spawner.run([["remove", folder]]);
      throw error;
    });
  }

  async #provenance(): Promise<Provenance> {
    return JSON.parse(await readFile(this.#provenanceFile, "utf8")) as Provenance;
  }
}

async function blocksOf(path: string): Promise<number> {
  return (await stat(path)).blocks * 512;
}
