/** Each team's volumes, and which of them sandboxes hold. */
import { randomBytes } from "node:crypto";
import { EventEmitter } from "node:events";
import { GloveboxError } from "../errors.ts";
import { Holds, type Release } from "../holds.ts";
import type { VolumeDisks } from "../host/volume-disks.ts";
import { newId } from "../ids.ts";
import type { Mount } from "../lanes/lane.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Store } from "../store/store.ts";
import { Turns } from "../turns.ts";
import { checkMountPoints } from "./mount-points.ts";

export const VOLUME_SIZES_MIB = { default: 10_240, min: 16, max: 1024 * 1024 };

export interface Volume {
  id: string;
  teamId: string;
  name: string;
  /** Opens its content. */
  token: string;
  sizeMiB?: number | undefined;
  createdAt: number;
}

export interface WantedMount {
  /** The volume's name, or its id. */
  name: string;
  path: string;
  isReadOnly: boolean;
}

export interface VolumeMount extends WantedMount {
  volumeId: string;
}

interface Parts {
  store: Store;
  ledger: Ledger;
  disks: VolumeDisks;
}

export class Volumes extends EventEmitter<{ deleted: [id: string] }> {
  readonly #parts: Parts;
  /** Oldest first. */
  readonly #volumes = new Map<string, Volume>();
  readonly #holds = new Holds();
  readonly #turns = new Turns<string>();

  constructor(parts: Parts) {
    super();
    this.#parts = parts;
  }

  /** Also removes the disks that a half-done create or delete left. */
  async load(): Promise<void> {
    const { store, disks } = this.#parts;
    for (const row of await store.read(store.sql.selectFrom("volumes").selectAll().orderBy("created_at"))) {
      const { id, name, token } = row;
      this.#volumes.set(id, {
        id,
        teamId: row.team_id,
        name,
        token,
        sizeMiB: row.size_mib ?? undefined,
        createdAt: row.created_at,
      });
    }
    for (const id of await disks.list()) if (!this.#volumes.has(id)) await disks.remove(id);
  }

  /** Whatever its team. */
  find(id: string): Volume | undefined {
    return this.#volumes.get(id);
  }

  /** Whatever their team. */
  all(): Volume[] {
    return [...this.#volumes.values()];
  }

  /** By id or name. */
  get(teamId: string, reference: string): Volume {
    const volume = this.#volumes.get(reference) ?? this.#findNamed(teamId, reference);
    if (volume?.teamId === teamId) return volume;
    throw new GloveboxError(
      "not_found",
      `The volume "${reference}" was not found. "glovebox volume ls" lists them.`,
    );
  }

  create(
    teamId: string,
    { name, sizeMiB = VOLUME_SIZES_MIB.default }: { name: string; sizeMiB?: number | undefined },
  ): Promise<Volume> {
    const { store, ledger, disks } = this.#parts;
    return this.#turns.take(`${teamId}/${name}`, async () => {
      if (this.#findNamed(teamId, name))
        throw new GloveboxError(
          "already_exists",
          `There is already a volume named "${name}". Choose another name.`,
        );
      const [id, token, createdAt] = [newId("v"), randomBytes(24).toString("hex"), Date.now()];
      const row = {
        id,
        team_id: teamId,
        name,
        token,
        size_mib: sizeMiB,
        sealed_bucket: null,
        created_at: createdAt,
      };
      try {
        await disks.create(id, sizeMiB);
        await ledger.commit(
          { teamId, type: "volume.created", data: { volumeId: id, name, sizeMiB } },
          store.insert("volumes", row),
        );
      } catch (error) {
        await disks.remove(id);
        throw error;
      }
      const volume = { id, teamId, name, token, sizeMiB, createdAt };
      this.#volumes.set(id, volume);
      return volume;
    });
  }

  async delete(volume: Volume): Promise<void> {
    const { store, ledger, disks } = this.#parts;
    const { id, teamId, name } = volume;
    await this.#turns.take(`${teamId}/${name}`, async () => {
      this.get(teamId, id);
      if (this.#holds.has(id))
        throw new GloveboxError(
          "in_use",
          `The volume "${name}" is mounted in a sandbox, running or paused. Kill that first.`,
        );
      // Gone at once, so that no sandbox can take it while the record is being removed.
      this.#volumes.delete(id);
      await ledger
        .commit(
          { teamId, type: "volume.deleted", data: { volumeId: id, name } },
          store.sql.deleteFrom("volumes").where("id", "=", id),
        )
        .catch((error: unknown) => {
          this.#volumes.set(id, volume);
          throw error;
        });
    });
    this.emit("deleted", id);
    await disks.remove(id);
  }

  /** What it takes of the host's disk. */
  usedBytes({ id }: Volume): Promise<number> {
    return this.#parts.disks.usedBytes(id);
  }

  /** Refuses unknown volumes, and paths that cannot be mounted on. */
  resolve(teamId: string, wanted: WantedMount[]): VolumeMount[] {
    const paths = checkMountPoints(wanted.map(({ path }) => path));
    return wanted.map(({ name: reference, isReadOnly }, index) => {
      const { id, name } = this.get(teamId, reference);
      return { volumeId: id, name, path: paths[index]!, isReadOnly };
    });
  }

  /** A volume that is held cannot be deleted. */
  hold(mounts: VolumeMount[]): Release {
    return this.#holds.take(mounts.map(({ volumeId }) => volumeId));
  }

  mountsOf(mounts: Omit<VolumeMount, "name">[]): Mount[] {
    return mounts.map(({ volumeId, path, isReadOnly }) => ({
      path,
      isReadOnly,
      source: { kind: "disk", image: this.#parts.disks.imageOf(volumeId) },
    }));
  }

  #findNamed(teamId: string, name: string): Volume | undefined {
    return this.all().find((volume) => volume.teamId === teamId && volume.name === name);
  }
}
