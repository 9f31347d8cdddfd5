/** A volume's content is reached through a keeper: a sandbox that holds only that volume, and runs no command. */
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { GloveboxError, hasCode, serverStopping } from "../errors.ts";
import { ChannelClosedError } from "../guest/channel.ts";
import { errno, type Explanations } from "../guest/failures.ts";
import type { Guest } from "../guest/guest.ts";
import { ProtocolError } from "../guest/protocol.ts";
import type { VolumeFiles } from "../guest/volume-files.ts";
import type { Host } from "../host/host.ts";
import type { Templates } from "../images/image.ts";
import { isEphemeral, type LaneLimits, type Mount, type Resources } from "../lanes/lane.ts";
import type { Volume, Volumes } from "./volumes.ts";

const MAX_KEEPERS = 64;
const MAX_KEEPERS_PER_TEAM = 16;
const IDLE_MS = 10_000;
/** How long a call waits for a place while every keeper is busy. */
const PLACE_WAIT_MS = 5000;
/** Time for a keeper to remove the draft of an upload that was cut. */
const SWEEP_MS = 500;
const MOUNT_POINT = "/volume";
const BUCKET_MEMORY_MIB = 256;

const IN_A_BUCKET: Explanations = {
  [errno.ENOSPC]: [
    "disk_full",
    "the disk through which the bucket's files pass is full. Move fewer large files at once, or use an S3 client",
  ],
};

interface Parts {
  host: Host;
  templates: Templates;
  volumes: Volumes;
}

interface Started {
  id: string;
  guest: Guest;
  mount: Mount;
}

interface Keeper {
  volume: Volume;
  started: Promise<Started>;
  guest?: Guest;
  callCount: number;
  lastCutAt: number;
  idleTimer?: NodeJS.Timeout;
}

export class Keepers {
  readonly #parts: Parts;
  /** Every keeper that has a place, the one that has been idle longest first. */
  readonly #keepers = new Set<Keeper>();
  /** By volume, those that take new calls. */
  readonly #current = new Map<string, Keeper>();
  readonly #endings = new Set<Promise<unknown>>();
  readonly #places = new EventEmitter<{ free: [] }>().setMaxListeners(0);
  #isClosed = false;

  constructor(parts: Parts) {
    this.#parts = parts;
    parts.volumes.on("gone", (id) => {
      for (const keeper of this.#keepers) if (keeper.volume.id === id) this.#end(keeper);
    });
  }

  /** The keeper stays until `action` has finished, unless the volume is deleted. */
  async use<T>(
    volume: Volume,
    signal: AbortSignal,
    action: (files: VolumeFiles, mount: Mount) => Promise<T>,
  ): Promise<T> {
    const keeper = await this.#take(volume, signal);
    try {
      const { guest, mount } = await keeper.started;
      const explanations = mount.source.kind === "bucket" ? IN_A_BUCKET : {};
      return await action(guest.volumeAt(MOUNT_POINT, { signal, explanations }), mount);
    } catch (error) {
      if (signal.aborted) keeper.lastCutAt = performance.now();
      const isLost = error instanceof ChannelClosedError || error instanceof ProtocolError;
      // A new keeper mounts the volume afresh, which may be the cure.
      if (isLost || !keeper.guest || hasCode(error, "internal")) this.#retire(keeper);
      this.#checkExists(volume);
      if (!isLost) throw error;
      throw new GloveboxError("internal", "The process that served the volume ended. Try again.", {
        cause: error,
      });
    } finally {
      this.#release(keeper);
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const keeper of this.#keepers) this.#end(keeper);
    await Promise.all(this.#endings);
  }

  async #take(volume: Volume, signal: AbortSignal): Promise<Keeper> {
    let patience: AbortSignal | undefined;
    for (;;) {
      if (this.#isClosed) throw serverStopping();
      this.#checkExists(volume);
      const keeper = this.#findAlive(volume) ?? (this.#makePlace(volume) ? this.#add(volume) : undefined);
      if (keeper) {
        keeper.callCount++;
        clearTimeout(keeper.idleTimer);
        return keeper;
      }
      patience ??= AbortSignal.timeout(PLACE_WAIT_MS);
      await once(this.#places, "free", { signal: patience }).catch(() => {
        throw new GloveboxError(
          "limit_reached",
          `The content of ${MAX_KEEPERS_PER_TEAM} volumes of a team, and ${MAX_KEEPERS} of a server, can be in use at once. Wait for a transfer to end.`,
        );
      });
      signal.throwIfAborted();
    }
  }

  #findAlive({ id }: Volume): Keeper | undefined {
    const keeper = this.#current.get(id);
    if (keeper?.guest?.isConnected !== false) return keeper;
    this.#end(keeper);
    return undefined;
  }

  /** Ends an idle keeper if it must, and says whether there is a place. */
  #makePlace({ teamId }: Volume): boolean {
    const all = [...this.#keepers];
    const own = all.filter(({ volume }) => volume.teamId === teamId);
    if (all.length < MAX_KEEPERS && own.length < MAX_KEEPERS_PER_TEAM) return true;
    const idle = (own.length < MAX_KEEPERS_PER_TEAM ? all : own).find(({ callCount }) => callCount === 0);
    if (idle) this.#end(idle);
    return idle !== undefined;
  }

  #add(volume: Volume): Keeper {
    const keeper: Keeper = {
      volume,
      callCount: 0,
      lastCutAt: -Infinity,
      started: this.#start(volume).then((started) => {
        keeper.guest = started.guest;
        return started;
      }),
    };
    this.#keepers.add(keeper);
    this.#current.set(volume.id, keeper);
    return keeper;
  }

  async #start(volume: Volume): Promise<Started> {
    const { host, templates, volumes } = this.#parts;
    // A keeper runs only our agent, so it needs no kernel of its own.
    const lane = host.lanes().find((each) => each.boundary === "shared-kernel" && !isEphemeral(each))!;
    if (!lane.available) {
      throw new GloveboxError(
        "lane_unavailable",
        `A volume's content needs the ${lane.name} lane, which is unavailable. ${lane.reason} ${lane.fix}`,
      );
    }
    const image = await templates.find("base");
    if (!image)
      throw new GloveboxError("misconfigured", 'The base template has not been built. Run "glovebox setup".');
    const mounts = volumes.mountsOf([{ volumeId: volume.id, path: MOUNT_POINT, isReadOnly: false }]);
    const mount = mounts[0]!;
    const { id } = await host.start({
      lane: lane.name,
      image,
      resources: resourcesFor(mount, lane.limits),
      mounts,
    });
    return { id, guest: host.guest(id), mount };
  }

  #release(keeper: Keeper): void {
    if (--keeper.callCount > 0 || !this.#keepers.has(keeper)) return;
    if (this.#current.get(keeper.volume.id) !== keeper) return this.#end(keeper);
    this.#keepers.delete(keeper);
    this.#keepers.add(keeper);
    keeper.idleTimer = setTimeout(() => this.#end(keeper), IDLE_MS);
    this.#places.emit("free");
  }

  /** It finishes the calls that it has, and takes no more. */
  #retire(keeper: Keeper): void {
    if (this.#current.get(keeper.volume.id) === keeper) this.#current.delete(keeper.volume.id);
  }

  #end(keeper: Keeper): void {
    if (!this.#keepers.delete(keeper)) return;
    this.#retire(keeper);
    clearTimeout(keeper.idleTimer);
    // The host goes on to remove one that it could not kill, and logs the failure.
    const ending: Promise<unknown> = Promise.allSettled([this.#destroy(keeper)]).then(() =>
      this.#endings.delete(ending),
    );
    this.#endings.add(ending);
    this.#places.emit("free");
  }

  async #destroy(keeper: Keeper): Promise<void> {
    const { id, guest } = await keeper.started;
    guest.disconnect();
    if (keeper.callCount > 0 || performance.now() - keeper.lastCutAt < SWEEP_MS) await sleep(SWEEP_MS);
    await this.#parts.host.destroy(id);
  }

  #checkExists({ id, name }: Volume): void {
    if (!this.#parts.volumes.find(id))
      throw new GloveboxError("not_found", `The volume "${name}" has been deleted.`);
  }
}

/** A bucket's files pass through the keeper's disk, and the program that mounts it shares the keeper's memory. */
function resourcesFor({ source }: Mount, limits: LaneLimits): Resources {
  if (source.kind === "disk") return limits.min;
  const memoryMiB = Math.max(limits.min.memoryMiB, BUCKET_MEMORY_MIB);
  return { ...limits.min, memoryMiB, diskMiB: limits.default.diskMiB };
}
