/** One QEMU, seen from the host: a folder, a cgroup and a range of ids, all found by its id. */
import { closeSync, constants, openSync, readSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { GloveboxError, messageOf } from "../../errors.ts";
import { SandboxGroup } from "../cgroups/sandbox-group.ts";
import { countBuckets, explainMountFailure } from "../container/volumes.ts";
import type { Demise } from "../lane.ts";
import type { Step } from "../steps.ts";
import { Control } from "./control.ts";
import { Monitor } from "./monitor.ts";
import { OWN_FILES, ramMiBOf } from "./qemu.ts";
import type { Shared } from "./shared.ts";
import { filesPlan, type Launch, launchPlan } from "./vmm-plans.ts";
import { volumesJailOf, volumesPlan } from "./volumes.ts";

/** QEMU's own, and the host's page tables and buffers for it. */
const VMM_MEMORY_MIB = 128;
const VMM_THREADS = 256;
const QUOTED_LOG_BYTES = 1024;
const EXIT_MS = 1000;

export class Vmm {
  readonly folder: string;
  readonly own: string;
  readonly group: SandboxGroup;
  readonly control: Control;
  readonly #id: string;
  readonly #shared: Shared;
  #monitor: Monitor | undefined;

  constructor(id: string, shared: Shared) {
    this.#id = id;
    this.#shared = shared;
    this.folder = join(shared.sandboxesFolder, id);
    this.own = join(this.folder, "vmm");
    this.group = new SandboxGroup(shared.cgroups, id);
    this.control = new Control(this.own);
  }

  get monitor(): Monitor {
    return (this.#monitor ??= new Monitor(this.own));
  }

  /** QEMU starts with its CPUs stopped. If `bringUp` fails, the error quotes what QEMU and the guest's console said. */
  async launch(launch: Launch, bringUp: () => Promise<unknown>): Promise<void> {
    const shared = this.#shared;
    const { spawner, cores, idRanges } = shared;
    const { compute, mounts } = launch;
    await mkdir(this.folder, { mode: 0o700, recursive: true });
    const chosenCores = cores.choose(this.#id, compute.cpuCount);
    cores.assign(this.#id, chosenCores);
    const site = {
      id: this.#id,
      own: this.own,
      firstId: await idRanges.claim(this.folder),
      group: this.group,
    };
    const memoryMiB = Math.ceil(1.01 * ramMiBOf(compute)) + VMM_MEMORY_MIB;
    const limits = { cores: chosenCores, memoryMiB, processes: VMM_THREADS, buckets: countBuckets(mounts) };
    await spawner.run([...this.group.creationSteps(limits), ...filesPlan(site, launch)]);

    const log = openSync(join(this.own, OWN_FILES.log), constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      if (mounts.length > 0) await spawner.run(await volumesPlan(shared, site, launch));
      await spawner.run(
        launchPlan(shared, site, launch, launch.saved ? undefined : await shared.initramfs()),
      );
      await bringUp();
    } catch (cause) {
      if (cause instanceof GloveboxError && cause.code !== "deadline_exceeded") throw cause;
      throw explainMountFailure(cause) ?? new Error(`${messageOf(cause)} ${tailOf(log)}`.trim(), { cause });
    } finally {
      closeSync(log);
    }
  }

  async isRunning(): Promise<boolean> {
    const canAnswer = (await this.group.hasAgent()) && !(await this.group.isFrozen());
    return canAnswer && (await this.monitor.ask("query-status")) === "running";
  }

  async demise(): Promise<Demise | undefined> {
    const wasHalted = await Promise.race([this.monitor.ended, sleep(EXIT_MS, undefined, { ref: false })]);
    if (wasHalted === undefined) return undefined;
    if (wasHalted) return "halted";
    return (await this.group.oomKills()) > 0 ? "out_of_memory" : "runtime_killed";
  }

  /** Kills it, and removes what it had and then `paths`. Safe to repeat. */
  async end(...paths: string[]): Promise<void> {
    const { spawner, cores, idRanges, runtimeStateFolder } = this.#shared;
    const jails = [this.#id, volumesJailOf(this.#id)].map((name) => join(runtimeStateFolder, name));
    const removed = [...idRanges.release(this.folder), ...jails, this.own, ...paths];
    cores.assign(this.#id, []);
    this.#monitor?.close();
    this.#monitor = undefined;
    await this.group.killAll();
    await spawner.run([...this.group.removalSteps(), ...removed.map((path): Step => ["remove", path])]);
  }
}

function tailOf(pipe: number): string {
  const bytes = Buffer.alloc(64 * 1024);
  try {
    return bytes.subarray(0, readSync(pipe, bytes)).subarray(-QUOTED_LOG_BYTES).toString();
  } catch {
    return "";
  }
}
