/** The Host that is this machine. */
import { availableParallelism } from "node:os";
import pLimit from "p-limit";
import type { Logger } from "pino";
import { GloveboxError, messageOf } from "../errors.ts";
import type { Account, Charter } from "../gate/charter.ts";
import type { Gate } from "../gate/gate.ts";
import type { SandboxGate } from "../gate/sandbox-gate.ts";
import { ChannelClosedError } from "../guest/channel.ts";
import type { Guest } from "../guest/guest.ts";
import type { ProtocolError } from "../guest/protocol.ts";
import type { Image } from "../images/image.ts";
import type { Compute, Lane, LaneDescriptor, Machine } from "../lanes/lane.ts";
import type { Capacity } from "./capacity.ts";
import { watchDisk } from "./disk-watch.ts";
import type { CapacityReport, Host, Loss, Placement, PoolReport, Resident, Sample } from "./host.ts";
import { boot, connectTo, type Instance, runToExit } from "./instance.ts";
import { Meter } from "./meter.ts";
import { Pool } from "./pool.ts";

export interface LocalHostOptions {
  /** The default lane comes first. */
  lanes: [Lane, ...Lane[]];
  capacity: Capacity;
  gate: Gate;
  disksFolder: string;
  /** The pool holds this image, in the default lane, with that lane's default resources. */
  pooledImage: Image;
  poolSize: number;
  log: Logger;
}

interface Running {
  instance: Instance;
  meter: Meter;
  gate?: SandboxGate;
}

const MAX_WAITING_BOOTS = 1024;

export class LocalHost implements Host {
  readonly #options: LocalHostOptions;
  readonly #pool: Pool;
  readonly #running = new Map<string, Running>();
  /** Booting waits on the disk as well as the CPU. Past this, more at once only makes each slower. */
  readonly #boots = pLimit(2 * availableParallelism());
  readonly #removals = pLimit(8);
  readonly #background = new Set<Promise<unknown>>();
  #reportLoss: (id: string, loss: Loss) => void = () => undefined;
  #stopDiskWatch: () => void = () => undefined;

  constructor(options: LocalHostOptions) {
    const { lanes, log } = options;
    const { descriptor } = lanes[0];
    this.#options = options;
    this.#pool = new Pool({
      size: descriptor.available ? options.poolSize : 0,
      boot: () => this.#bootForPool(),
      onFailure: (error) => log.warn({ reason: messageOf(error) }, "could not refill the pool"),
    });
  }

  lanes(): LaneDescriptor[] {
    return this.#options.lanes.map((lane) => lane.descriptor);
  }

  capacity(): CapacityReport {
    return this.#options.capacity.report();
  }

  pool(): PoolReport {
    return this.#pool.report();
  }

  environment(): Record<string, string> {
    return this.#options.gate.environment;
  }

  async adopt(residents: Resident[], onLost: (id: string, loss: Loss) => void): Promise<Set<string>> {
    const { lanes, capacity, disksFolder } = this.#options;
    this.#reportLoss = onLost;
    const wanted = new Map(residents.map(({ id, resources }) => [id, resources]));
    for (const machine of (await Promise.all(lanes.map((lane) => lane.recover()))).flat()) {
      const resources = wanted.get(machine.id);
      const instance = resources && (await connectTo(machine, resources, this.#onChannelLost));
      if (instance) {
        this.#register(instance);
        capacity.commit(instance.resources.memoryMiB, 1);
      } else {
        this.#remove(machine);
      }
    }
    const machines = (): Machine[] => Array.from(this.#running.values(), ({ instance }) => instance.machine);
    this.#stopDiskWatch = watchDisk(disksFolder, machines, (id) => onLost(id, "host_disk_full"));
    this.#pool.refillAfter(0);
    return new Set(this.#running.keys());
  }

  async start(placement: Placement, signal?: AbortSignal): Promise<string> {
    const { capacity, lanes } = this.#options;
    const { memoryMiB } = placement.resources;
    const lane = lanes.find(({ descriptor }) => descriptor.name === placement.lane)!;
    capacity.checkNew(memoryMiB);
    capacity.commit(memoryMiB, 1);
    try {
      const instance = (await this.#claim(placement)) ?? (await this.#boot(lane, placement, signal));
      this.#register(instance);
      return instance.machine.id;
    } catch (error) {
      capacity.commit(-memoryMiB, -1);
      throw error;
    }
  }

  guest(id: string): Guest {
    return this.#find(id).instance.guest;
  }

  checkCharter(charter: Charter): Promise<void> {
    return this.#options.gate.check(charter);
  }

  openGate(id: string, charter: Charter, account: Account): void {
    const running = this.#find(id);
    running.gate = this.#options.gate.attach(running.instance.guest.network, charter, account);
  }

  setCharter(id: string, charter: Charter): void {
    this.#running.get(id)?.gate?.setCharter(charter);
  }

  async resize(id: string, compute: Compute): Promise<void> {
    const { capacity } = this.#options;
    const { instance } = this.#find(id);
    const before = instance.resources;
    const growthMiB = compute.memoryMiB - before.memoryMiB;
    capacity.checkGrowth(growthMiB);
    // Counted before the wait, so that neither a create nor this sandbox's end can find the sum wrong.
    capacity.commit(growthMiB, 0);
    instance.resources = { ...before, ...compute };
    try {
      await instance.machine.resize(compute);
    } catch (error) {
      // Throws if the sandbox has ended, which gave its share back.
      this.#find(id);
      capacity.commit(-growthMiB, 0);
      instance.resources = before;
      throw error;
    }
  }

  samples(id: string): Promise<Sample[]> {
    return this.#find(id).meter.samples();
  }

  async destroy(id: string): Promise<void> {
    const entry = this.#running.get(id);
    if (!entry) return;
    this.#running.delete(id);
    entry.meter.stop();
    entry.gate?.close();
    this.#options.capacity.commit(-entry.instance.resources.memoryMiB, -1);
    await this.#discard(entry.instance);
  }

  async close(): Promise<void> {
    this.#stopDiskWatch();
    await Promise.all((await this.#pool.close()).map((instance) => this.#discard(instance)));
    while (this.#background.size > 0) await Promise.all(this.#background);
    for (const { instance, meter, gate } of this.#running.values()) {
      meter.stop();
      gate?.close();
      instance.guest.disconnect();
    }
    await Promise.all(this.#options.lanes.map((lane) => lane.close()));
  }

  async #claim({ lane, image, resources }: Placement): Promise<Instance | undefined> {
    const { name, limits } = this.#options.lanes[0].descriptor;
    const fits =
      lane === name &&
      image.id === this.#options.pooledImage.id &&
      resources.diskMiB === limits.default.diskMiB;
    const instance = fits ? this.#pool.claim() : undefined;
    if (!instance) return undefined;
    if (resources.cpuCount !== limits.default.cpuCount || resources.memoryMiB !== limits.default.memoryMiB) {
      // While we wait, the sandbox is on no list, so nothing else would notice its death.
      const isResized = await instance.machine.resize(resources).then(
        () => true,
        () => false,
      );
      if (!isResized || !instance.guest.isConnected) {
        await this.#discard(instance);
        return undefined;
      }
    }
    instance.resources = resources;
    return instance;
  }

  async #bootForPool(): Promise<Instance> {
    const {
      lanes: [lane],
      capacity,
      pooledImage: image,
    } = this.#options;
    const { name, limits } = lane.descriptor;
    capacity.checkNew(0);
    const instance = await this.#boot(lane, { lane: name, image, resources: limits.default });
    // Every SDK command starts this way. Looking its files up through a new overlay is then already done.
    await runToExit(instance, image, ["/bin/bash", "-l", "-c", ":"]).catch(async (error: unknown) => {
      await this.#discard(instance);
      throw error;
    });
    return instance;
  }

  #boot(lane: Lane, { image, resources }: Placement, signal?: AbortSignal): Promise<Instance> {
    if (this.#boots.pendingCount >= MAX_WAITING_BOOTS) {
      throw new GloveboxError(
        "sandbox_capacity_unavailable",
        `The host has no room: ${MAX_WAITING_BOOTS} sandboxes are waiting to start. Try again shortly.`,
      );
    }
    return this.#boots(async () => {
      signal?.throwIfAborted();
      const furnished = await this.#options.gate.furnish(image);
      return boot(lane, furnished, resources, this.#onChannelLost).catch((cause: unknown) => {
        if (cause instanceof GloveboxError) throw cause;
        const message = `The sandbox did not start: ${messageOf(cause)}. Run "glovebox doctor" on the host.`;
        throw new GloveboxError("internal", message, { cause });
      });
    });
  }

  readonly #onChannelLost = (id: string, cause?: ProtocolError): void => {
    if (cause) this.#options.log.warn({ sandbox: id, reason: cause.message }, "an agent broke the protocol");
    const pooled = this.#pool.remove(id);
    if (pooled) this.#remove(pooled.machine);
    else this.#reportLoss(id, cause ? "protocol_error" : "crashed");
  };

  #register(instance: Instance): void {
    this.#running.set(instance.machine.id, { instance, meter: new Meter(instance) });
  }

  #find(id: string): Running {
    const entry = this.#running.get(id);
    if (!entry) throw new ChannelClosedError("The sandbox has ended.");
    return entry;
  }

  async #discard({ machine, guest }: Instance): Promise<void> {
    guest.disconnect();
    const killed = machine.kill();
    this.#remove(machine, killed);
    await killed;
  }

  #remove(machine: Machine, killed: Promise<void> = machine.kill()): void {
    const removal = Promise.allSettled([killed])
      .then(() => this.#removals(() => machine.destroy()))
      .catch((error: unknown) =>
        this.#options.log.error({ sandbox: machine.id, err: error }, "could not remove a sandbox"),
      )
      .finally(() => this.#background.delete(removal));
    this.#background.add(removal);
  }
}
