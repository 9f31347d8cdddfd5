/** A sandbox's memory as one of runsc's checkpoints. It holds no files of the disk, and opens them again by name. */
import { existsSync } from "node:fs";
import { chmod, copyFile, mkdir, readdir, readFile, readlink, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { messageOf } from "../../errors.ts";
import type { Runsc } from "../../images/gvisor-kit.ts";
import { hostCpu } from "../cpu.ts";
import { type Blueprint, type MachineMemory, MIB } from "../lane.ts";
import { manifestIn, type MemoryNeeds, mismatch, readManifest, writeManifest } from "../memory-image.ts";
import { checkRoom, diskFull } from "../room.ts";
import type { Spawner } from "../spawner.ts";
import type { Step } from "../steps.ts";
import type { GvisorMachine } from "./machine.ts";
import { AGENT_FILE } from "./plan.ts";

/** Names the runsc that started a machine, which an upgrade of the host's does not change. */
export const VERSION_FILE = "runsc-version";

const FILES = ["checkpoint.img", "pages_meta.img", "pages.img", AGENT_FILE];
const DELETED = " (deleted)";
const CHECKPOINT_MS = 600_000;
const SPARE_BYTES = 16 * MIB;

/** Each file's size. */
type Sizes = Record<string, number>;

/** Fails with `memory_mismatch` unless this runsc can restore the folder. */
export async function checkMemory(folder: string, { version }: Runsc): Promise<void> {
  const recorded = await readManifest<Sizes | undefined>(folder, needsOf(version));
  const sizes = await sizesIn(folder).catch(() => undefined);
  if (!sizes || FILES.some((name) => sizes[name] !== recorded?.[name])) throw mismatch("is damaged");
}

export class GvisorMemory implements MachineMemory {
  readonly #machine: GvisorMachine;
  readonly #spawner: Spawner;
  readonly #saved: string;
  readonly #draft: string;

  constructor(machine: GvisorMachine, spawner: Spawner) {
    this.#machine = machine;
    this.#spawner = spawner;
    this.#saved = join(machine.folder, "memory");
    this.#draft = `${this.#saved}.new`;
  }

  /** gVisor's kernel holds a descriptor on the host for each file that is open, mapped or some process's folder. */
  async obstacle(): Promise<string | undefined> {
    if (this.isSaved()) return undefined;
    const version = await this.#version();
    if (version !== this.#machine.runsc.version)
      return `it runs on runsc ${version}, which this host has since replaced`;
    const table = `/proc/${await this.#machine.kernelPid()}/fd`;
    const paths = await Promise.all((await readdir(table)).map((fd) => readlink(join(table, fd))));
    const deleted = paths.find((path) => path.endsWith(DELETED) && !path.startsWith("/memfd:"));
    if (!deleted) return undefined;
    const name = JSON.stringify(deleted.slice(0, -DELETED.length).slice(0, 200));
    return `a process still uses ${name}, which has been deleted, and gVisor could not open that again`;
  }

  async copyTo(folder: string, reserveBytes: number): Promise<void> {
    await checkRoom(dirname(folder), await this.#sizeBytes(), reserveBytes);
    try {
      await mkdir(folder, { recursive: true });
      if (this.isSaved()) {
        for (const name of await readdir(this.#saved))
          await copyFile(join(this.#saved, name), join(folder, name));
      } else {
        await this.#checkpoint(folder);
      }
      // runsc restores it as some sandbox's root.
      await chmod(folder, 0o755);
    } catch (error) {
      await rm(folder, { recursive: true, force: true });
      throw /no space left|quota exceeded/i.test(messageOf(error)) ? diskFull(reserveBytes) : error;
    }
  }

  async save(reserveBytes: number): Promise<void> {
    if (this.isSaved()) return;
    await this.discard();
    await this.copyTo(this.#draft, reserveBytes);
    const paths = [...FILES.map((name) => join(this.#draft, name)), manifestIn(this.#draft), this.#draft];
    await this.#spawner.run(paths.map((path): Step => ["sync", path]));
    await rename(this.#draft, this.#saved);
    await this.#spawner.run([["sync", this.#machine.folder]]);
  }

  isSaved(): boolean {
    return existsSync(manifestIn(this.#saved));
  }

  release(): Promise<void> {
    return this.#machine.release();
  }

  async wake(blueprint: Blueprint): Promise<void> {
    await checkMemory(this.#saved, this.#machine.runsc);
    // A reboot of the host leaves the files of the last run behind.
    await this.release();
    await this.#machine.restart({ ...blueprint, memory: this.#saved });
    await this.discard();
  }

  /** runsc lets the processes run as it restores them, so a wake must give its saved memory up first. */
  spendingSteps({ memory }: Blueprint): Step[] {
    if (memory !== this.#saved) return [];
    return [
      ["remove", manifestIn(memory)],
      ["sync", memory],
    ];
  }

  /** The disk is about to move on, so no power cut may bring the memory back. */
  async discard(): Promise<void> {
    if (this.isSaved()) {
      await rm(manifestIn(this.#saved));
      await this.#spawner.run([["sync", this.#saved]]);
    }
    for (const folder of [this.#saved, this.#draft]) await rm(folder, { recursive: true, force: true });
  }

  async #sizeBytes(): Promise<number> {
    if (!this.isSaved()) return (await this.#machine.memoryUse()).usedBytes + SPARE_BYTES;
    return Object.values(await sizesIn(this.#saved)).reduce((sum, bytes) => sum + bytes);
  }

  async #checkpoint(folder: string): Promise<void> {
    const machine = this.#machine;
    await machine.group.thaw();
    try {
      // Its processes stay paused. Without the first flag, a checkpoint would end them even if it failed.
      await machine.command(
        ["checkpoint", "--leave-running", "--compression=none", `--image-path=${folder}`],
        CHECKPOINT_MS,
      );
    } finally {
      await machine.group.freeze();
    }
    await copyFile(join(machine.folder, AGENT_FILE), join(folder, AGENT_FILE));
    await writeManifest(folder, needsOf(await this.#version()), await sizesIn(folder));
  }

  #version(): Promise<string> {
    return readFile(join(this.#machine.folder, VERSION_FILE), "utf8");
  }
}

function needsOf(version: string): MemoryNeeds {
  return { runtime: `runsc ${version}`, cpu: hostCpu().identity };
}

async function sizesIn(folder: string): Promise<Sizes> {
  const sizeOf = async (name: string) => [name, (await stat(join(folder, name))).size] as const;
  return Object.fromEntries(await Promise.all(FILES.map(sizeOf)));
}
