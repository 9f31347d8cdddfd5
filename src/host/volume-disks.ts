/** The ext4 images that disk volumes live in. One is mounted only while some sandbox has it. */
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { formatSteps } from "../lanes/ext4.ts";
import { diskFull } from "../lanes/room.ts";
import { Spawner } from "../lanes/spawner.ts";
import { freeDiskMiB, MIN_FREE_DISK_MIB } from "./capacity.ts";
import { RESERVE_BYTES } from "./working-copies.ts";

const SUFFIX = ".ext4";

export class VolumeDisks {
  readonly #folder: string;
  readonly #spawner: Spawner;

  /** `folder` is a real path. */
  constructor(folder: string, programsFolder: string) {
    this.#folder = folder;
    this.#spawner = new Spawner(programsFolder);
  }

  imageOf(id: string): string {
    return join(this.#folder, id + SUFFIX);
  }

  async list(): Promise<string[]> {
    return (await readdir(this.#folder)).flatMap((name) =>
      name.endsWith(SUFFIX) ? [name.slice(0, -SUFFIX.length)] : [],
    );
  }

  /** It is on the host's disk when this resolves. */
  async create(id: string, sizeMiB: number): Promise<void> {
    if (freeDiskMiB(this.#folder) < MIN_FREE_DISK_MIB) throw diskFull(RESERVE_BYTES);
    const image = this.imageOf(id);
    await this.#spawner.run([
      ...formatSteps(image, sizeMiB, { hasJournal: true }),
      ["sync", image],
      ["sync", this.#folder],
    ]);
  }

  /** What it takes of the host's disk. */
  async usedBytes(id: string): Promise<number> {
    return (await stat(this.imageOf(id))).blocks * 512;
  }

  async remove(id: string): Promise<void> {
    await this.#spawner.run([["remove", this.imageOf(id)]]);
  }

  close(): Promise<void> {
    return this.#spawner.close();
  }
}
