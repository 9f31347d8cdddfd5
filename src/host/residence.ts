/** One sandbox's stay on this host: running, frozen or stored, with the share of capacity that each takes. */
import { GloveboxError } from "../errors.ts";
import { ChannelClosedError } from "../guest/channel.ts";
import {
  type Blueprint,
  type Compute,
  type Machine,
  MIB,
  type Mount,
  type Resources,
} from "../lanes/lane.ts";
import { type Capacity, freeDiskMiB } from "./capacity.ts";
import type { Condition } from "./host.ts";
import { answersWithin, connectTo, greet, type Instance, type LossHandler } from "./instance.ts";
import { Meter } from "./meter.ts";

const AGENT_TIMEOUT_MS = 10_000;
/** Long, since the sandbox loses its memory if it runs out. */
const WAKE_TIMEOUT_MS = 60_000;
/** Beyond the sandbox's page cache, all of which a flush may have to write. */
const FLUSH_RESERVE_MIB = 256;

export interface Surroundings {
  capacity: Capacity;
  disksFolder: string;
  onChannelLost: LossHandler;
}

type Needs = Pick<Blueprint, "resources" | "mounts">;

/** What a sandbox has only while it runs. */
interface Link {
  instance: Instance;
  meter: Meter;
}

export class Residence {
  readonly machine: Machine;
  readonly #surroundings: Surroundings;
  readonly #mounts: Mount[];
  #resources: Resources;
  #link: Link | undefined;
  #holdsMemory = false;
  #isVacated = false;
  #work: Promise<unknown> = Promise.resolve();

  constructor(machine: Machine, { resources, mounts = [] }: Needs, surroundings: Surroundings) {
    this.#mounts = mounts;
    this.machine = machine;
    this.#resources = resources;
    this.#surroundings = surroundings;
  }

  /** For a new sandbox, whose memory has been committed already. */
  static of(instance: Instance, needs: Needs, surroundings: Surroundings): Residence {
    const residence = new Residence(instance.machine, needs, surroundings);
    residence.#holdsMemory = true;
    residence.#connect(instance);
    return residence;
  }

  get condition(): Condition {
    return this.#link ? "running" : this.#holdsMemory ? "frozen" : "stored";
  }

  get link(): Link {
    if (!this.#link) throw new ChannelClosedError("The sandbox is not running.");
    return this.#link;
  }

  /** Of those that it may write to. */
  get volumeImages(): string[] {
    return this.#mounts.flatMap(({ source, isReadOnly }) =>
      source.kind === "disk" && !isReadOnly ? [source.image] : [],
    );
  }

  /** The last server may have died between a change and its record, and the record is what counts. */
  async recover(condition: Condition): Promise<void> {
    if (condition === "stored" || !(await this.machine.isAlive())) return this.stop();
    this.#holdMemory(true);
    if (condition === "frozen") return this.machine.freeze().catch(() => this.stop());
    await this.machine.thaw();
    const instance = await connectTo(this.machine, this.#resources, this.#surroundings.onChannelLost);
    if (instance) this.#connect(instance);
    else await this.stop();
  }

  async resize(compute: Compute): Promise<void> {
    const before = this.#resources;
    this.#surroundings.capacity.checkGrowth(compute.memoryMiB - before.memoryMiB);
    // Counted before the wait, so that neither a create nor this sandbox's end can find the sum wrong.
    this.#setResources({ ...before, ...compute });
    await this.#busy(() => this.machine.resize(compute)).catch((error: unknown) => {
      this.#setResources(before);
      throw error;
    });
  }

  freeze(insists: boolean): Promise<void> {
    const { machine } = this;
    return this.#busy(async () => {
      const { guest } = this.link.instance;
      const neededMiB = Math.ceil((await machine.memoryUse()).cacheBytes / MIB) + FLUSH_RESERVE_MIB;
      const freeMiB = freeDiskMiB(this.#surroundings.disksFolder);
      if (freeMiB < neededMiB && !insists) throw noRoomToFlush(freeMiB, neededMiB);
      await guest.stopClocks(AbortSignal.timeout(AGENT_TIMEOUT_MS));
      try {
        await machine.freeze();
        const flushed = freeMiB >= neededMiB ? machine.flush(this.#mounts) : Promise.resolve();
        await (insists ? flushed.catch(() => undefined) : flushed);
      } catch (error) {
        await machine.thaw();
        throw error;
      }
      this.disconnect();
    });
  }

  async thaw(): Promise<boolean> {
    if (this.condition !== "frozen") return this.condition === "running";
    const { machine } = this;
    const isAlive = await this.#busy(async () => {
      await machine.thaw();
      const instance = await connectTo(machine, this.#resources, this.#surroundings.onChannelLost).catch(
        async (error: unknown) => {
          await machine.freeze();
          throw error;
        },
      );
      // An agent that was killed while it was frozen may die only now, and can be dialled until it has.
      if (!instance || !(await answersWithin(instance, WAKE_TIMEOUT_MS))) return false;
      this.#connect(instance);
      return true;
    });
    if (!isAlive) await this.stop();
    return isAlive;
  }

  async stop(): Promise<void> {
    this.disconnect();
    await this.#busy(() => this.machine.stop());
    this.#holdMemory(false);
  }

  checkRoomToRestart(): void {
    this.#surroundings.capacity.checkRestart(this.#holdsMemory ? 0 : this.#resources.memoryMiB);
  }

  async restart(blueprint: Blueprint, newDisk: number | undefined): Promise<void> {
    this.#surroundings.capacity.checkRestart(blueprint.resources.memoryMiB);
    this.#resources = blueprint.resources;
    this.#holdMemory(true);
    try {
      await this.#busy(async () => {
        await this.machine.restart(blueprint, newDisk);
        this.#connect(await greet(this.machine, this.#resources, this.#surroundings.onChannelLost));
      });
    } catch (error) {
      await this.stop();
      throw error;
    }
  }

  /** Freezes a running sandbox for as long as `read` takes. Its connections stay. */
  whileStill<T>(read: (machine: Machine) => Promise<T>): Promise<T> {
    const { machine } = this;
    return this.#busy(async () => {
      if (!this.#link) return read(machine);
      await machine.freeze();
      return read(machine).finally(() => machine.thaw());
    });
  }

  disconnect(): void {
    this.#link?.meter.stop();
    this.#link?.instance.gate?.close();
    this.#link?.instance.guest.disconnect();
    this.#link = undefined;
  }

  /** Gives everything back at once. Settles when no work on the machine is under way. */
  vacate(): Promise<unknown> {
    this.#isVacated = true;
    this.disconnect();
    this.#holdMemory(false);
    return this.#work;
  }

  /** Whatever `action` makes of a sandbox that ends meanwhile, the caller is told that it has ended. */
  async #busy<T>(action: () => Promise<T>): Promise<T> {
    const checkStillHere = (): void => {
      if (!this.#isVacated) return;
      this.disconnect();
      throw new ChannelClosedError("The sandbox has ended.");
    };
    checkStillHere();
    const work = action().finally(checkStillHere);
    this.#work = Promise.allSettled([this.#work, work]).then(() => undefined);
    return work;
  }

  #connect(instance: Instance): void {
    this.#link = { instance, meter: new Meter(instance) };
  }

  #holdMemory(holds: boolean): void {
    if (holds === this.#holdsMemory) return;
    this.#holdsMemory = holds;
    const sign = holds ? 1 : -1;
    this.#surroundings.capacity.commit(sign * this.#resources.memoryMiB, sign);
  }

  #setResources(resources: Resources): void {
    if (this.#holdsMemory)
      this.#surroundings.capacity.commit(resources.memoryMiB - this.#resources.memoryMiB, 0);
    this.#resources = resources;
    if (this.#link) this.#link.instance.resources = resources;
  }
}

function noRoomToFlush(freeMiB: number, neededMiB: number): GloveboxError {
  return new GloveboxError(
    "disk_full",
    `The host's disk has ${freeMiB} MiB free, and saving the sandbox's files may take ${neededMiB}. It runs on. ` +
      'Free some space, or run "glovebox prune" on the host.',
  );
}
