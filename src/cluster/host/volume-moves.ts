/** Takes disk volumes from one host to another. On the way, a volume's image is the one file of a layer. */
import { lstat, mkdir, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { sql } from "kysely";
import { GloveboxError, isInDoubt, onTheMove } from "../../errors.ts";
import { Holds, type Release } from "../../holds.ts";
import { within } from "../../polling.ts";
import { runProgram } from "../../program.ts";
import { diskBytesOf } from "../../trees.ts";
import { Turns } from "../../turns.ts";
import type { Volume } from "../../volumes/volumes.ts";
import type { HostParts } from "./parts.ts";

const IMAGE = "volume.ext4";
const LOOK_MS = 50;
/** For the content calls that are under way, and again for the last mount to go. */
const PATIENCE_MS = 20_000;

export class VolumeMoves {
  readonly #parts: HostParts;
  readonly #calls = new Holds();
  readonly #leaving = new Set<string>();
  readonly #turns = new Turns<string>();

  constructor(parts: HostParts) {
    this.#parts = parts;
  }

  /** The disks that are here. */
  all(): Volume[] {
    return this.#parts.volumes.all().filter(({ isHere, isBucket }) => isHere && !isBucket);
  }

  /** For a content call. Nothing if the volume is leaving, or has left. */
  admit(id: string): Release | undefined {
    return this.#leaving.has(id) || this.#parts.volumes.find(id)?.isHere === false
      ? undefined
      : this.#calls.take([id]);
  }

  /** Fails with `in_use` if a sandbox has it. */
  release(id: string): Promise<void> {
    const { volumes, layers, copies, disks, store, ledger, site } = this.#parts;
    const send = async ({ teamId, name }: Volume): Promise<void> => {
      const [image, draft] = [disks.imageOf(id), layers.draft()];
      try {
        // Until then the kernel may hold some of what was written.
        if (!(await soon(async () => (await runProgram(["losetup", "--associated", image])).length === 0)))
          throw new GloveboxError("in_use", `The volume "${name}" is still mounted.`);
        const folder = copies.folderOf(draft.id);
        await mkdir(folder, { mode: 0o700 });
        await copy(image, join(folder, IMAGE));
        await layers.record({
          id: draft.id,
          teamId,
          bytes: await diskBytesOf(folder),
          entries: 1,
          isUnasked: true,
        });
        layers.archive([draft.id]);
        await layers.untilDurable([draft.id]);
        await ledger.commit(
          { teamId, by: undefined, type: "volume.released", data: { volumeId: id, name, ...site } },
          store.tables.updateTable("volumes").set({ host_id: null, layer_id: draft.id }).where("id", "=", id),
        );
      } finally {
        draft.release();
      }
    };
    return this.#turns.take(id, async () => {
      const volume = volumes.find(id);
      if (!volume?.isHere) return;
      volumes.checkUnmounted(volume);
      this.#leaving.add(id);
      await soon(async () => !this.#calls.has(id));
      await volumes.release(volume, () => send(volume)).finally(() => this.#leaving.delete(id));
    });
  }

  receive(id: string): Promise<void> {
    const { volumes, layers, copies, disks, store, ledger, site } = this.#parts;
    return this.#turns.take(id, async () => {
      const [row] = await store.read(store.tables.selectFrom("volumes").selectAll().where("id", "=", id));
      if (!row || row.host_id === store.memberId) return;
      if (!row.layer_id) throw onTheMove("A volume");
      const { team_id: teamId, name, layer_id: layerId } = row;
      const image = disks.imageOf(id);
      const release = layers.use([layerId]);
      try {
        await layers.fetch(layerId);
        await copy(join(copies.folderOf(layerId), IMAGE), `${image}.new`);
        await rename(`${image}.new`, image);
        await runProgram(["sync", "--file-system", image]);
        await ledger.commit(
          { teamId, by: undefined, type: "volume.moved", data: { volumeId: id, name, ...site } },
          store.insist(
            sql`(select layer_id from volumes where id = ${id}) = ${layerId}`,
            onTheMove("A volume"),
          ),
          store.tables
            .updateTable("volumes")
            .set({ host_id: store.memberId, layer_id: null })
            .where("id", "=", id),
        );
      } catch (error) {
        if (!isInDoubt(error))
          await Promise.all([image, `${image}.new`].map((path) => rm(path, { force: true })));
        throw error;
      } finally {
        release();
      }
      await volumes.load(teamId);
    });
  }

  /** For the steward, which meters what teams keep. */
  async reportUse(): Promise<void> {
    const { store, volumes } = this.#parts;
    const updates = this.all().map(async (volume) => {
      const used_bytes = await volumes.usedBytes(volume).catch(() => 0);
      return store.tables
        .updateTable("volumes")
        .set({ used_bytes })
        .where("id", "=", volume.id)
        .where("used_bytes", "<>", used_bytes);
    });
    if (updates.length > 0) await store.write(...(await Promise.all(updates)));
  }
}

async function copy(from: string, to: string): Promise<void> {
  // Another host made the layer.
  if (!(await lstat(from)).isFile()) throw new GloveboxError("corrupt", `${from} is no image of a volume.`);
  await runProgram(["cp", "--reflink=auto", "--", from, to]);
}

function soon(holds: () => Promise<boolean>): Promise<boolean> {
  return within(PATIENCE_MS, holds, LOOK_MS);
}
