/** What an installation takes of the disk, and freeing what it can do without. */
import { lstat, statfs } from "node:fs/promises";
import { join } from "node:path";
import { hasCode } from "../errors.ts";
import type { Home } from "../home.ts";
import type { Host } from "../host/host.ts";
import { namesIn } from "../images/files.ts";
import type { Needs, Templates } from "../images/image.ts";
import type { Layer, Layers } from "../layers/layers.ts";
import { builtInIdOf, layersOf, type Stack } from "../layers/stack.ts";
import type { Store } from "../store/store.ts";
import type { Volumes } from "../volumes/volumes.ts";
import type { Sandbox } from "./sandbox.ts";
import type { Sandboxes } from "./sandboxes.ts";
import type { Snapshot, Snapshots } from "./snapshots.ts";

export interface Share {
  count: number;
  bytes: number;
  reclaimableBytes: number;
}

export interface Usage {
  templates: Share;
  runningSandboxes: Share;
  pausedSandboxes: Share;
  workingCopies: Share;
  blobStore: Share;
  volumes: Share;
  disk: { totalBytes: number; freeBytes: number };
}

export interface Removal {
  kind: "snapshot" | "workingCopy" | "templateLayer";
  id: string;
  /** A snapshot's are counted with its working copies. */
  bytes: number;
}

interface Parts {
  home: Home;
  store: Store;
  host: Host;
  templates: Templates;
  layers: Layers;
  snapshots: Snapshots;
  sandboxes: Sandboxes;
  volumes: Volumes;
}

export class Storage {
  readonly #parts: Parts;
  /** Oldest first. */
  readonly #underWay = new Set<{ since: number }>();

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** An image that `work` looks up is not pruned before it ends, by when whatever rests on the image is on record. */
  async sparingImages(work: () => Promise<void>): Promise<void> {
    const entry = { since: performance.now() };
    this.#underWay.add(entry);
    try {
      await work();
    } finally {
      this.#underWay.delete(entry);
    }
  }

  async usage(): Promise<Usage> {
    const { home, templates, layers, sandboxes, volumes } = this.#parts;
    const templateLayers = await templates.layers(() => this.#needs([]));
    const disks = async (isRunning: boolean): Promise<Share> => {
      const some = sandboxes.all().filter(({ state }) => (state === "running") === isRunning);
      return shareOf(await Promise.all(some.map((sandbox) => this.#diskOf(sandbox))));
    };
    const volumeBytes = await Promise.all(
      volumes
        .all()
        .filter(({ sizeMiB }) => sizeMiB !== undefined)
        .map((volume) => volumes.usedBytes(volume).catch(zeroIfGone)),
    );
    const { blocks, bavail, bsize } = await statfs(home.lanes);
    return {
      templates: shareOf(templateLayers, ({ isNeeded }) => !isNeeded),
      runningSandboxes: await disks(true),
      pausedSandboxes: await disks(false),
      workingCopies: shareOf(this.#workingCopies(), ({ id }) => layers.isEvictable(id)),
      blobStore: await this.#chunks(),
      volumes: shareOf(volumeBytes.map((bytes) => ({ bytes }))),
      disk: { totalBytes: blocks * bsize, freeBytes: bavail * bsize },
    };
  }

  /** What `prune` would remove. */
  async plan({ superseded }: { superseded: boolean }): Promise<Removal[]> {
    const { templates, layers } = this.#parts;
    const doomed = superseded ? this.#superseded() : [];
    const orphans = this.#onlyUnder(doomed);
    const copies = this.#workingCopies().filter(({ id }) => orphans.has(id) || layers.isEvictable(id));
    const unneeded = (await templates.layers(() => this.#needs(doomed))).filter(({ isNeeded }) => !isNeeded);
    return removalsOf(doomed, copies, unneeded);
  }

  async prune({ superseded }: { superseded: boolean }): Promise<Removal[]> {
    const { templates, layers, snapshots } = this.#parts;
    const before = this.#workingCopies();
    const deleted: Snapshot[] = [];
    for (const snapshot of superseded ? this.#superseded() : []) {
      // Its team may have deleted it meanwhile, or the one that took its name.
      if (!snapshots.find(snapshot.teamId, snapshot.id) || !snapshots.isSuperseded(snapshot)) continue;
      await snapshots.delete(snapshot.teamId, snapshot.id);
      deleted.push(snapshot);
    }
    const released = new Set(deleted.flatMap(({ seed }) => layersOf(seed.stack)));
    const copies: Layer[] = [];
    for (const layer of before)
      if (layers.haveAll([layer.id]) ? await layers.evict(layer.id) : released.has(layer.id))
        copies.push(layer);
    return removalsOf(deleted, copies, await templates.prune(() => this.#needs([])));
  }

  #superseded(): Snapshot[] {
    const { snapshots } = this.#parts;
    return snapshots.all().filter((snapshot) => snapshots.isSuperseded(snapshot));
  }

  #stacks(without: Snapshot[]): Stack[] {
    const { sandboxes, snapshots } = this.#parts;
    const gone = new Set(without);
    const seeds = snapshots.all().flatMap((snapshot) => (gone.has(snapshot) ? [] : [snapshot.seed]));
    return [...sandboxes.all(), ...seeds].map(({ stack }) => stack);
  }

  /** The layers that nothing but these snapshots rests on. */
  #onlyUnder(snapshots: Snapshot[]): Set<string> {
    const kept = new Set(this.#stacks(snapshots).flatMap(layersOf));
    return new Set(snapshots.flatMap(({ seed }) => layersOf(seed.stack)).filter((id) => !kept.has(id)));
  }

  #needs(without: Snapshot[]): Needs {
    const [oldest] = this.#underWay;
    return {
      ids: this.#stacks(without).flatMap((stack) => builtInIdOf(stack) ?? []),
      busySince: oldest?.since ?? Infinity,
    };
  }

  #workingCopies(): Layer[] {
    const { layers, host } = this.#parts;
    return layers.all().filter(({ id }) => host.layers.has(id));
  }

  async #diskOf({ lane, id }: Sandbox): Promise<{ bytes: number }> {
    const folder = join(this.#parts.home.lanes, lane, id);
    let bytes = 0;
    for (const name of await namesIn(folder))
      bytes += await lstat(join(folder, name)).then(({ blocks }) => blocks * 512, zeroIfGone);
    return { bytes };
  }

  async #chunks(): Promise<Share> {
    const { store } = this.#parts;
    const distinct = store.sql.selectFrom("chunks").select(["id", "stored_bytes"]).groupBy("id").as("each");
    const [row] = await store.read(
      store.sql
        .selectFrom(distinct)
        .select(({ fn }) => [fn.countAll().as("count"), fn.sum("stored_bytes").as("bytes")]),
    );
    return { count: Number(row?.count), bytes: Number(row?.bytes), reclaimableBytes: 0 };
  }
}

function shareOf<T extends { bytes: number }>(items: T[], isReclaimable?: (item: T) => boolean): Share {
  const total = (some: T[]): number => some.reduce((sum, { bytes }) => sum + bytes, 0);
  return {
    count: items.length,
    bytes: total(items),
    reclaimableBytes: isReclaimable ? total(items.filter(isReclaimable)) : 0,
  };
}

function removalsOf(
  snapshots: Snapshot[],
  copies: Layer[],
  templateLayers: { digest: string; bytes: number }[],
): Removal[] {
  return [
    ...snapshots.map(({ id }): Removal => ({ kind: "snapshot", id, bytes: 0 })),
    ...copies.map(({ id, bytes }): Removal => ({ kind: "workingCopy", id, bytes })),
    ...templateLayers.map(({ digest, bytes }): Removal => ({ kind: "templateLayer", id: digest, bytes })),
  ];
}

function zeroIfGone(error: unknown): number {
  if (hasCode(error, "ENOENT")) return 0;
  throw error;
}
