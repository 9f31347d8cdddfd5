/** What an installation takes of the disk, and freeing what it can do without. */
import { lstat, statfs } from "node:fs/promises";
import { join } from "node:path";
import { hasCode } from "../errors.ts";
import type { Home } from "../home.ts";
import type { Host } from "../host/host.ts";
import type { Priming } from "../host/primings.ts";
import type { Needs, Templates } from "../images/image.ts";
import { listKits, listLayerDisks, pruneKits, type StoredKit } from "../images/kit-usage.ts";
import type { LayerCache } from "../layers/cache.ts";
import type { Layer, Layers } from "../layers/layers.ts";
import { builtInIdOf, layersOf, type Stack, stackOf } from "../layers/stack.ts";
import { OPERATOR } from "../ledger/events.ts";
import type { Recordings } from "../replay/recordings.ts";
import type { Store } from "../store/store.ts";
import { operatorFor } from "../teams/actor.ts";
import { type Build, type Catalogue, untaggedBuilds } from "../templates/catalogue.ts";
import { namesIn } from "../trees.ts";
import type { Volumes } from "../volumes/volumes.ts";
import { layersOfSeed, type Sandbox } from "./sandbox.ts";
import type { Sandboxes } from "./sandboxes.ts";
import type { Snapshot, Snapshots } from "./snapshots.ts";

export interface Share {
  count: number;
  bytes: number;
  reclaimableBytes: number;
}

export interface Usage {
  /** The built-in ones. */
  templates: Share;
  teamTemplates: Share;
  cache: Share;
  runningSandboxes: Share;
  pausedSandboxes: Share;
  workingCopies: Share;
  blobStore: Share;
  volumes: Share;
  recordings: Share;
  kits: Share;
  layerDisks: Share;
  disk: { totalBytes: number; freeBytes: number };
}

export interface Removal {
  kind: "snapshot" | "workingCopy" | "templateLayer" | "build" | "cachedLayer" | "kit" | "templateMemory";
  id: string;
  /** A snapshot's and a build's are counted with their working copies. */
  bytes: number;
}

/** What has lost its name to something newer, or never had one. */
interface Superseded {
  snapshots: Snapshot[];
  builds: Build[];
}

const NOTHING: Superseded = { snapshots: [], builds: [] };

interface Parts {
  home: Home;
  store: Store;
  host: Host;
  templates: Templates;
  layers: Layers;
  cache: LayerCache;
  catalogue: Catalogue;
  builds: { statusOf(build: Build): string };
  snapshots: Snapshots;
  sandboxes: Sandboxes;
  volumes: Volumes;
  recordings: Recordings;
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
    const { home, templates, sandboxes, volumes } = this.#parts;
    const templateLayers = await templates.layers(() => this.#needs(NOTHING));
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
      ...this.#layerShares(),
      blobStore: await this.#chunks(),
      volumes: shareOf(volumeBytes.map((bytes) => ({ bytes }))),
      recordings: { ...(await this.#parts.recordings.size()), reclaimableBytes: 0 },
      kits: shareOf(await listKits(home.images), ({ isNeeded }) => !isNeeded),
      layerDisks: shareOf(await listLayerDisks(home.images)),
      disk: { totalBytes: blocks * bsize, freeBytes: bavail * bsize },
    };
  }

  /** What `prune` would remove. */
  async plan({ superseded }: { superseded: boolean }): Promise<Removal[]> {
    const { host, templates, layers, cache } = this.#parts;
    const doomed = superseded ? this.#superseded() : NOTHING;
    const [orphans, cached] = [this.#onlyUnder(doomed), cache.unused()];
    const cachedIds = idsOf(cached);
    const copies = this.#workingCopies().filter(
      ({ id }) => !cachedIds.has(id) && (orphans.has(id) || layers.isEvictable(id)),
    );
    const unneeded = (await templates.layers(() => this.#needs(doomed))).filter(({ isNeeded }) => !isNeeded);
    const kits = (await listKits(this.#parts.home.images)).filter(({ isNeeded }) => !isNeeded);
    return removalsOf(doomed, copies, this.#onDisk(cached), unneeded, kits, host.primings.list());
  }

  async prune({ superseded }: { superseded: boolean }): Promise<Removal[]> {
    const { host, templates, layers, cache } = this.#parts;
    const [before, cached] = [this.#workingCopies(), this.#onDisk(cache.unused())];
    const deleted = superseded ? await this.#deleteSuperseded() : NOTHING;
    // Only now, since the cache has the steps of the builds that have just gone.
    cache.trim(0);
    const isGone = ({ id }: Layer): boolean => !layers.haveAll([id]);
    const [released, cachedIds] = [new Set(layersUnder(deleted)), idsOf(cached)];
    const copies: Layer[] = [];
    for (const layer of before)
      if (isGone(layer) ? released.has(layer.id) && !cachedIds.has(layer.id) : await layers.evict(layer.id))
        copies.push(layer);
    const unneeded = await templates.prune(() => this.#needs(NOTHING));
    return removalsOf(
      deleted,
      copies,
      cached.filter(isGone),
      unneeded,
      await pruneKits(this.#parts.home.images),
      await host.primings.clear(),
    );
  }

  #superseded(): Superseded {
    const { snapshots, catalogue } = this.#parts;
    return {
      snapshots: snapshots.all().filter((snapshot) => snapshots.isSuperseded(snapshot)),
      builds: catalogue.all().flatMap(untaggedBuilds),
    };
  }

  async #deleteSuperseded(): Promise<Superseded> {
    const { snapshots, catalogue } = this.#parts;
    const deleted: Superseded = { snapshots: [], builds: [] };
    for (const snapshot of this.#superseded().snapshots) {
      // Its team may have deleted it meanwhile, or the one that took its name.
      if (!snapshots.find(snapshot.teamId, snapshot.id) || !snapshots.isSuperseded(snapshot)) continue;
      await snapshots.delete(operatorFor(snapshot.teamId), snapshot.id);
      deleted.snapshots.push(snapshot);
    }
    for (const template of catalogue.all()) {
      const dropped = await catalogue.dropUntagged(template, OPERATOR).catch((error: unknown) => {
        if (!hasCode(error, "not_found")) throw error;
        return [];
      });
      deleted.builds.push(...dropped);
    }
    return deleted;
  }

  #builds(): Build[] {
    return this.#parts.catalogue.all().flatMap(({ builds }) => [...builds.values()]);
  }

  #besides(without: Superseded): Superseded {
    const gone = new Set([...without.snapshots, ...without.builds]);
    return {
      snapshots: this.#parts.snapshots.all().filter((snapshot) => !gone.has(snapshot)),
      builds: this.#builds().filter((build) => !gone.has(build)),
    };
  }

  /** A pool has the stack of a build, of a pulled image, or of what a built-in template's name stands for. */
  #stacks(without: Superseded): Stack[] {
    return [...this.#parts.sandboxes.all().map(({ stack }) => stack), ...stacksOf(this.#besides(without))];
  }

  /** The layers that nothing else rests on. */
  #onlyUnder(doomed: Superseded): Set<string> {
    const kept = new Set([...this.#stacks(doomed).flatMap(layersOf), ...layersUnder(this.#besides(doomed))]);
    return new Set(layersUnder(doomed).filter((id) => !kept.has(id)));
  }

  #needs(without: Superseded): Needs {
    const [oldest] = this.#underWay;
    // A build that runs has looked up each image that it rests on, and may outlast the template that it began from.
    const isBuilding = this.#builds().some((build) => this.#parts.builds.statusOf(build) === "building");
    return {
      ids: this.#stacks(without).flatMap((stack) => builtInIdOf(stack) ?? []),
      busySince: isBuilding ? 0 : (oldest?.since ?? Infinity),
    };
  }

  /** A working copy that several kinds share is counted once: as a template's, or else as a snapshot's. */
  #layerShares(): Pick<Usage, "teamTemplates" | "workingCopies" | "cache"> {
    const { host, layers, cache, snapshots, sandboxes } = this.#parts;
    const ofTemplates = new Set(this.#builds().flatMap(({ image }) => image?.layers ?? []));
    const ofSnapshots = new Set([
      ...snapshots.all().flatMap(({ seed }) => layersOfSeed(seed)),
      ...sandboxes.all().flatMap(({ snapshot, stack }) => (snapshot ? layersOf(stack) : stack.changes)),
    ]);
    const [copies, unused] = [this.#workingCopies(), idsOf(cache.unused())];
    const share = (belongs: (id: string) => boolean, spare: Priming[] = []): Share =>
      shareOf(
        [...copies.filter(({ id }) => belongs(id)), ...spare],
        (item) => spare.includes(item) || unused.has(item.id) || layers.isEvictable(item.id),
      );
    return {
      teamTemplates: share((id) => ofTemplates.has(id)),
      workingCopies: share((id) => !ofTemplates.has(id) && ofSnapshots.has(id)),
      cache: share((id) => !ofTemplates.has(id) && !ofSnapshots.has(id), host.primings.list()),
    };
  }

  /** One that is only in the blob store takes no bytes here. */
  #onDisk(layers: Layer[]): Layer[] {
    return layers.map((layer) => (this.#parts.host.layers.has(layer.id) ? layer : { ...layer, bytes: 0 }));
  }

  #workingCopies(): Layer[] {
    const { layers, host } = this.#parts;
    return layers.all().filter(({ id }) => host.layers.has(id));
  }

  async #diskOf({ lane, id }: Sandbox): Promise<{ bytes: number }> {
    return { bytes: await bytesIn(join(this.#parts.home.lanes, lane, id), 2) };
  }

  async #chunks(): Promise<Share> {
    const { store } = this.#parts;
    const distinct = store.sql
      .selectFrom("chunks")
      .select(({ fn }) => fn.max("stored_bytes").as("stored_bytes"))
      .groupBy("id")
      .as("each");
    const [row] = await store.scan(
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

function idsOf(layers: Layer[]): Set<string> {
  return new Set(layers.map(({ id }) => id));
}

function stacksOf({ snapshots, builds }: Superseded): Stack[] {
  return [
    ...snapshots.map(({ seed }) => seed.stack),
    ...builds.flatMap(({ image }) => (image ? [stackOf(image)] : [])),
  ];
}

/** With the snapshots' memory. */
function layersUnder(some: Superseded): string[] {
  return [...stacksOf(some).flatMap(layersOf), ...some.snapshots.flatMap(({ seed }) => layersOfSeed(seed))];
}

/** A sandbox's saved memory is in a folder beside its disk. */
async function bytesIn(folder: string, depth: number): Promise<number> {
  let bytes = 0;
  for (const name of await namesIn(folder)) {
    const path = join(folder, name);
    bytes += await lstat(path).then(
      (stats) => (stats.isDirectory() && depth > 1 ? bytesIn(path, depth - 1) : stats.blocks * 512),
      zeroIfGone,
    );
  }
  return bytes;
}

function removalsOf(
  { snapshots, builds }: Superseded,
  copies: Layer[],
  cached: Layer[],
  templateLayers: { digest: string; bytes: number }[],
  kits: StoredKit[],
  primings: Priming[],
): Removal[] {
  return [
    ...snapshots.map(({ id }): Removal => ({ kind: "snapshot", id, bytes: 0 })),
    ...builds.map(({ id }): Removal => ({ kind: "build", id, bytes: 0 })),
    ...copies.map(({ id, bytes }): Removal => ({ kind: "workingCopy", id, bytes })),
    ...cached.map(({ id, bytes }): Removal => ({ kind: "cachedLayer", id, bytes })),
    ...templateLayers.map(({ digest, bytes }): Removal => ({ kind: "templateLayer", id: digest, bytes })),
    ...kits.map(({ id, bytes }): Removal => ({ kind: "kit", id, bytes })),
    ...primings.map((priming): Removal => ({ kind: "templateMemory", ...priming })),
  ];
}

function zeroIfGone(error: unknown): number {
  if (hasCode(error, "ENOENT")) return 0;
  throw error;
}
