/**
 * The layers that snapshots and sandboxes rest on. A layer lasts for as long as something holds it, and whatever
 * the database names must be held until the database no longer does.
 */
import type { Compilable } from "kysely";
import pLimit from "p-limit";
import type { Logger } from "pino";
import { GloveboxError, messageOf } from "../errors.ts";
import type { Gate } from "../gate/gate.ts";
import { Holds, type Release } from "../holds.ts";
import type { WorkingCopies } from "../host/working-copies.ts";
import { newId } from "../ids.ts";
import type { Image, Templates } from "../images/image.ts";
import type { LayerSize } from "../lanes/lane.ts";
import { rowsOf, vanished } from "../store/rows.ts";
import type { Store } from "../store/store.ts";
import type { StoredBytes } from "../teams/stored-bytes.ts";
import { Turns } from "../turns.ts";
import type { Archive } from "./archive.ts";
import { Errands } from "./errands.ts";
import {
  builtInIdOf,
  countToMerge,
  type CustomImage,
  layersOf,
  runToMerge,
  type Stack,
  stackOf,
} from "./stack.ts";

/** A snapshot is often followed at once by creates, which an upload would compete with. */
const UPLOAD_DELAY_MS = 1000;

export interface Layer extends LayerSize {
  id: string;
  teamId: string;
  /** The blob store that has it. */
  archivedIn?: string | undefined;
}

export interface NewLayer extends Layer {
  /** It holds files that are moving between hosts. */
  isUnasked?: boolean;
}

/** Lowest first. They and their working copies stay until they are released. */
export interface HeldLayers {
  layers: string[];
  release: Release;
}

export interface Durability {
  isDurable: boolean;
  /** Why the last upload failed. It will be tried again. */
  failure?: string | undefined;
}

/** In a cluster a layer lasts for as long as a record names it or a host keeps it. No host deletes one. */
export interface LayerSharing {
  /** What must commit with the record of a layer that this host has made. */
  keepingNew(id: string): Compilable;
  /** Fails if the layer is gone. */
  keep(id: string): Promise<void>;
  letGo(id: string): Promise<void>;
  /** Those that this host keeps, by the record. */
  kept(): Promise<string[]>;
  /** Resolves once other hosts can get this built-in image. */
  shareImage(id: string): Promise<void>;
}

interface Parts {
  sharing?: LayerSharing | undefined;
  store: Store;
  copies: WorkingCopies;
  archive: Archive;
  templates: Templates;
  storedBytes: StoredBytes;
  /** It has files between every sandbox's template and its changes. */
  gate: Pick<Gate, "furnish" | "unfurnish">;
  log: Logger;
}

export class Layers {
  readonly #parts: Parts;
  readonly #layers = new Map<string, Layer>();
  readonly #holds = new Holds((id) => this.#collect(id));
  /** Holds on working copies, by whatever has one mounted or is reading it. */
  readonly #uses = new Holds();
  readonly #errands: Errands;
  /** For fetching and evicting a working copy. */
  readonly #turns = new Turns<string>();
  readonly #removals = pLimit(2);
  readonly #background = new Set<Promise<unknown>>();
  /** Listed before any sandbox is taken back, since one that resumes may begin to unpack a layer. */
  #foundAtStart: string[] = [];

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#errands = new Errands((layer, error) =>
      parts.log.warn({ layer, reason: messageOf(error) }, "the blob store failed, and will be tried again"),
    );
  }

  async load(teamId?: string): Promise<void> {
    const { store, copies, storedBytes } = this.#parts;
    if (!teamId) this.#foundAtStart = await copies.list();
    // A cluster marks those that it has begun to delete.
    const rows = (await store.read(rowsOf(store, "layers", teamId))).filter(
      (row) => !("is_doomed" in row && row.is_doomed),
    );
    const forget = (layer: Layer): void => {
      this.#layers.delete(layer.id);
      storedBytes.count(layer.teamId, -layer.bytes);
    };
    vanished(this.#layers.values(), teamId, rows).forEach(forget);
    for (const { id, team_id, bytes, entries, archived_in } of rows) {
      const known = this.#layers.get(id);
      if (known && known.teamId !== team_id) forget(known);
      if (!this.#layers.has(id)) {
        this.#layers.set(id, { id, teamId: team_id, bytes, entries });
        storedBytes.count(team_id, bytes);
      }
      this.get(id).archivedIn = archived_in ?? undefined;
    }
  }

  /** Call once everything that was loaded has taken its holds. Clears up what the last server left half done. */
  async collectLeftovers(): Promise<void> {
    const recorded = (await this.#parts.sharing?.kept()) ?? this.#layers.keys();
    for (const id of new Set([...recorded, ...this.#foundAtStart.splice(0)]))
      if (!this.#holds.has(id)) this.#collect(id);
  }

  all(): Layer[] {
    return [...this.#layers.values()];
  }

  get(id: string): Layer {
    return this.#layers.get(id)!;
  }

  haveAll(ids: string[]): boolean {
    return ids.every((id) => this.#layers.has(id) && (!this.#parts.sharing || this.#holds.has(id)));
  }

  holderCount(id: string): number {
    return this.#holds.count(id);
  }

  /** Whether its files are to be had, from a working copy or from the blob store. */
  isAtHand(id: string): boolean {
    return this.#layers.has(id) && (this.#isArchived(id) || this.#parts.copies.has(id));
  }

  /** Whether other hosts have the same layers. */
  get isShared(): boolean {
    return this.#parts.sharing !== undefined;
  }

  /** In a cluster, resolves once any host can get these layers and what lies beneath. A record that names them must wait for that. */
  async share(stack: Stack, ids = layersOf(stack)): Promise<void> {
    const { sharing } = this.#parts;
    if (!sharing) return;
    for (const id of ids) await this.fetch(id);
    this.archive(ids);
    const builtInId = builtInIdOf(stack);
    await Promise.all([this.untilDurable(ids), builtInId && sharing.shareImage(builtInId)]);
  }

  /** Keeps the layers, though perhaps only in the blob store. */
  hold(ids: string[]): Release {
    return this.#holds.take(ids);
  }

  /** Keeps the layers and their working copies. */
  use(ids: string[]): Release {
    const releases = [this.#uses.take(ids), this.#holds.take(ids)];
    return () => releases.forEach((release) => release());
  }

  /** An id to make a layer under. Unless something else has taken hold of it by then, `release` removes it. */
  draft(): { id: string; release: Release } {
    const id = newId("y");
    return { id, release: this.use([id]) };
  }

  /** Its working copy must be synced first. Fails if the team has no room for it, unless the team did not ask for it. */
  async record({ isUnasked, ...layer }: NewLayer): Promise<void> {
    const { store, storedBytes, sharing } = this.#parts;
    const { id, teamId, bytes, entries } = layer;
    const write = (checks: Compilable[]): Promise<void> =>
      store.write(
        store.insert("layers", { id, team_id: teamId, bytes, entries, archived_in: null }),
        ...(sharing ? [sharing.keepingNew(id)] : []),
        ...checks,
      );
    if (isUnasked) await write([]).then(() => storedBytes.count(teamId, bytes));
    else await storedBytes.reserve(teamId, bytes, write);
    this.#layers.set(id, layer);
  }

  /** Records the layer that `write` makes under the id that it is given, and must sync. */
  async make(teamId: string, write: (id: string) => Promise<LayerSize>): Promise<HeldLayers> {
    this.#parts.storedBytes.checkRoom(teamId);
    const { id, release } = this.draft();
    try {
      await this.record({ id, teamId, ...(await write(id)) });
      return { layers: [id], release };
    } catch (error) {
      release();
      throw error;
    }
  }

  /** The image's layers, with neighbours merged if there are too many. The caller must be using them. */
  async flatten(teamId: string, image: CustomImage): Promise<HeldLayers> {
    const { copies } = this.#parts;
    const { layers } = image;
    const run = runToMerge(layers.map((id) => this.get(id)));
    if (!run) return { layers, release: this.use(layers) };
    const { layerFolders } = await this.imageOf(stackOf(image));
    const merged = await this.make(teamId, async (id) => {
      const size = await copies.merge(
        id,
        layers.slice(run.from, run.to),
        layerFolders.slice(0, run.from - layers.length),
      );
      await copies.sync();
      return size;
    });
    const flat = layers.toSpliced(run.from, run.to - run.from, ...merged.layers);
    const release = this.use(flat);
    merged.release();
    return { layers: flat, release };
  }

  /** Ready to mount, with any missing working copy fetched. The caller must be using the layers. */
  async imageOf(stack: Stack): Promise<Image> {
    const { copies } = this.#parts;
    for (const id of layersOf(stack)) await this.fetch(id);
    return { ...(await this.#baseOf(stack)), changeFolders: stack.changes.map((id) => copies.folderOf(id)) };
  }

  /**
   * Puts a new layer on a stack, merged with those beneath it if there are too many. The caller releases the result.
   * `syncsOnlyIt` is for when much else has just been written that need never reach the disk.
   */
  async extend(
    stack: Stack,
    top: NewLayer,
    syncsOnlyIt = false,
  ): Promise<{ stack: Stack; release: Release }> {
    const { copies, gate } = this.#parts;
    const changes = [...stack.changes, top.id];
    const kept = changes.length - countToMerge([...stack.changes.map((id) => this.get(id)), top]);
    const merged = kept < changes.length ? this.draft() : undefined;
    try {
      let layer = top;
      if (merged) {
        const { changeFolders = [], ...base } = await this.imageOf(stack);
        // A deletion is kept only if it hides something, and that may be one of the host's files.
        const { layerFolders } = await gate.furnish(base);
        const beneath = [...layerFolders, ...changeFolders.slice(0, kept)];
        layer = { ...top, id: merged.id, ...(await copies.merge(merged.id, changes.slice(kept), beneath)) };
      }
      await (syncsOnlyIt ? copies.syncOne(layer.id, layer) : copies.sync());
      await this.record(layer);
      const extended = { ...stack, changes: merged ? [...changes.slice(0, kept), layer.id] : changes };
      return { stack: extended, release: this.use(layersOf(extended)) };
    } finally {
      merged?.release();
    }
  }

  /** The folder of a layer that holds memory, and is never mounted. The caller must be using it. */
  async memoryIn(id: string): Promise<string> {
    await this.fetch(id);
    return this.#parts.copies.folderOf(id);
  }

  /** Makes sure of the working copy. */
  fetch(id: string): Promise<void> {
    const { copies, archive, sharing } = this.#parts;
    return this.#turns.take(id, async () => {
      await sharing?.keep(id);
      if (copies.has(id)) return;
      if (!this.#isArchived(id)) throw this.#outOfReach(id);
      await copies.unpack(id, archive.download(this.get(id)));
    });
  }

  /** Removes a working copy that the blob store can replace and nothing is using. Resolves to whether it did. */
  evict(id: string): Promise<boolean> {
    return this.#turns.take(id, async () => {
      if (!this.isEvictable(id)) return false;
      await this.#parts.copies.remove(id);
      return true;
    });
  }

  isEvictable(id: string): boolean {
    return this.#isArchived(id) && !this.#uses.has(id) && this.#parts.copies.has(id);
  }

  /** Has the layers uploaded in the background. */
  archive(ids: string[]): void {
    const { archive, copies } = this.#parts;
    for (const id of ids) {
      // Without a working copy there is nothing to upload, and the record of where it is must stay.
      if (this.#isArchived(id) || this.#errands.has(id) || !copies.has(id)) continue;
      const layer = this.get(id);
      this.#errands.set(id, UPLOAD_DELAY_MS, async (signal) => {
        layer.archivedIn = undefined;
        await archive.upload(layer, copies.pack(id), signal);
        layer.archivedIn = archive.location;
      });
    }
  }

  /** For a layer that others still rest on when its team, and so the key to its chunks, is about to go. */
  async bequeath(id: string, heirId: string): Promise<void> {
    const { store, archive, storedBytes } = this.#parts;
    const [layer, release] = [this.get(id), this.use([id])];
    try {
      await this.fetch(id);
      this.#errands.set(id, 0, async (signal) => {
        layer.archivedIn = undefined;
        await archive.discard(layer, signal);
        await store.write(store.sql.updateTable("layers").set({ team_id: heirId }).where("id", "=", id));
        storedBytes.count(layer.teamId, -layer.bytes);
        storedBytes.count(heirId, layer.bytes);
        layer.teamId = heirId;
      });
      await this.#errands.hurry(id);
      this.archive([id]);
      await this.#errands.hurry(id);
    } finally {
      release();
    }
  }

  durabilityOf(ids: string[]): Durability {
    const failure = ids.map((id) => this.#errands.failureOf(id)).find(Boolean);
    return { isDurable: ids.every((id) => this.#isArchived(id)), failure };
  }

  /** Fails as soon as one upload does. */
  async untilDurable(ids: string[]): Promise<void> {
    const release = this.hold(ids);
    try {
      for (const id of ids) {
        await this.#errands.hurry(id);
        if (!this.#isArchived(id)) throw this.#outOfReach(id);
      }
    } finally {
      release();
    }
  }

  async close(): Promise<void> {
    await this.#errands.close();
    await this.untilRemoved();
  }

  /** Waits for the working copies that nothing holds to be gone. */
  async untilRemoved(): Promise<void> {
    while (this.#background.size > 0) await Promise.all(this.#background);
  }

  #isArchived(id: string): boolean {
    return this.#parts.archive.reaches(this.#layers.get(id)?.archivedIn);
  }

  /** For a layer that has no working copy, and is not in this blob store. */
  #outOfReach(id: string): GloveboxError {
    const archivedIn = this.#layers.get(id)?.archivedIn;
    return new GloveboxError(
      "corrupt",
      archivedIn
        ? `The layer ${id} is only in the blob store ${archivedIn}. Start the server with that store.`
        : `The layer ${id} is missing from ${this.#parts.copies.folderOf("")}, and never reached the blob store. Restore it from a backup.`,
    );
  }

  async #baseOf({ imageId, custom }: Stack): Promise<Image> {
    if (!custom) return this.#builtIn(imageId);
    const { user, workdir, env, start, baseId, layers } = custom;
    const beneath = baseId ? (await this.#builtIn(baseId)).layerFolders : [];
    return {
      // Not the stack's, which an imported file may have chosen.
      id: stackOf(custom).imageId,
      ownerId: layers.at(-1),
      layerFolders: [...beneath, ...layers.map((id) => this.#parts.copies.folderOf(id))],
      user,
      workdir,
      env,
      start,
    };
  }

  async #builtIn(imageId: string): Promise<Image> {
    const { templates } = this.#parts;
    const image = await templates.findById(imageId);
    if (image) return image;
    throw new GloveboxError(
      "misconfigured",
      `The template's image ${imageId.slice(0, 12)}, on which these files rest, is not in the data folder. Restore the folder "images" from a backup.`,
    );
  }

  /** A record that is read later may take hold of it again. */
  #letGo(id: string, sharing: LayerSharing): void {
    const { copies, gate } = this.#parts;
    this.#errands.cancel(id);
    this.#removeBehind(id, () =>
      this.#turns.take(id, async () => {
        if (this.#holds.has(id)) return;
        if (copies.has(id)) await copies.remove(id);
        await gate.unfurnish(id);
        await sharing.letGo(id);
      }),
    );
  }

  #removeBehind(id: string, remove: () => Promise<void>): void {
    const removal: Promise<unknown> = this.#removals(remove)
      .catch((error: unknown) => this.#parts.log.error({ layer: id, err: error }, "could not remove a layer"))
      .finally(() => this.#background.delete(removal));
    this.#background.add(removal);
  }

  #collect(id: string): void {
    const { store, copies, archive, gate, sharing } = this.#parts;
    if (sharing) return this.#letGo(id, sharing);
    const layer = this.#layers.get(id);
    this.#layers.delete(id);
    this.#removeBehind(id, () => copies.remove(id));
    if (!layer) return;
    this.#parts.storedBytes.count(layer.teamId, -layer.bytes);
    this.#errands.set(id, 0, async (signal) => {
      await gate.unfurnish(id);
      await archive.discard(layer, signal);
      await store.write(store.sql.deleteFrom("layers").where("id", "=", id));
    });
  }
}
