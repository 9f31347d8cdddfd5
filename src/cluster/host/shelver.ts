/** Puts this host's recordings in the blob store, and keeps only the files of the sandboxes that it has. */
import { rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { sql } from "kysely";
import { namesIn } from "../../trees.ts";
import type { HostParts } from "./parts.ts";

/** What a lost host can cost of a recording that is still growing. */
const GROWING_MS = 30_000;
/** A file that was fetched for a reader stays for this long. */
const BORROWED_MS = 60_000;

export class Shelver {
  readonly #parts: HostParts;
  #allShelvedAt = performance.now();

  constructor(parts: HostParts) {
    this.#parts = parts;
  }

  async shelve(sandboxId: string): Promise<void> {
    const { recordings, member } = this.#parts;
    await recordings.flush();
    await member.recordings.shelve(sandboxId, (read) => recordings.whileStill(read));
  }

  drop(sandboxId: string): Promise<void> {
    return rm(join(this.#parts.home.recordings, sandboxId), { force: true });
  }

  async look({ all = false } = {}): Promise<void> {
    const { store, sandboxes, home, recordings } = this.#parts;
    const isTimeForAll = all || performance.now() - this.#allShelvedAt > GROWING_MS;
    if (isTimeForAll) this.#allShelvedAt = performance.now();
    if (all) await recordings.flush();
    const own = store.tables.selectFrom("recordings").select("sandbox_id").where(store.own);
    const unshelved = async (): Promise<string[]> =>
      (await store.read(own.where(sql<boolean>`shelved_at < updated_at`))).map(
        ({ sandbox_id }) => sandbox_id,
      );
    for (const id of await unshelved())
      if (isTimeForAll || sandboxes.find(id)?.state !== "running") await this.shelve(id);
    if (!isTimeForAll) return;

    await recordings.whileStill(async () => {
      const [names, needed] = [await namesIn(home.recordings), new Set(await unshelved())];
      const live = names.filter((name) => sandboxes.find(name));
      for (const { sandbox_id } of await store.read(own.where(sql<boolean>`sandbox_id = any(${live})`)))
        needed.add(sandbox_id);
      for (const name of names.filter((each) => !needed.has(each))) {
        const { mtimeMs } = await stat(join(home.recordings, name)).catch(() => ({ mtimeMs: Infinity }));
        // A live sandbox's file that has no row is of a recording that has been deleted.
        if (live.includes(name) || mtimeMs < Date.now() - BORROWED_MS) await this.drop(name);
      }
    });
  }
}
