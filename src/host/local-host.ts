/** The Host that is this machine. */
import { availableParallelism } from "node:os";
import pLimit from "p-limit";
import type { Logger } from "pino";
import { GloveboxError, messageOf } from "../errors.ts";
import type { Account, Charter } from "../gate/charter.ts";
import type { Gate } from "../gate/gate.ts";
import { ChannelClosedError } from "../guest/channel.ts";
import type { Guest } from "../guest/guest.ts";
import type { ProtocolError } from "../guest/protocol.ts";
import type { Image } from "../images/image.ts";
import type { Compute, FileChange, Lane, LaneDescriptor, LayerSize, Machine } from "../lanes/lane.ts";
import type { Capacity } from "./capacity.ts";
import { watchDisk, type Writer } from "./disk-watch.ts";
import type { Activity, CapacityReport, Condition, Host, Loss, Placement, Resident, Sample } from "./host.ts";
import { boot, type Instance, runToExit } from "./instance.ts";
import { Pools } from "./pools.ts";
import { Residence, type Surroundings } from "./residence.ts";
import { MAX_READY_MS, startUp } from "./start-up.ts";
import { RESERVE_BYTES, type WorkingCopies } from "./working-copies.ts";

export interface LocalHostOptions {
  /** The default lane comes first. */
  lanes: [Lane, ...Lane[]];
  capacity: Capacity;
  gate: Gate;
  disksFolder: string;
  layers: WorkingCopies;
  /** What all pools together may use. */
  poolMemoryMiB: number;
  log: Logger;
}

const MAX_WAITING_BOOTS = 1024;
const ALTERED_READY_MS = 30_000;
const AGENT_GRACE_MS = 30_000;

export class LocalHost implements Host {
  readonly layers: WorkingCopies;
  readonly pools: Pools;
  readonly #options: LocalHostOptions;
  /** For ready checks. */
  readonly #waiting = new Set<AbortController>();
  /** Those that run a start command and are no one's yet. */
  readonly #unclaimed = new Map<string, Machine>();
  readonly #residences = new Map<string, Residence>();
  readonly #surroundings: Surroundings;
  /** Booting waits on the disk as well as the CPU. Past this, more at once only makes each slower. */
  readonly #boots = pLimit(2 * availableParallelism());
  readonly #removals = pLimit(8);
  readonly #background = new Set<Promise<unknown>>();
  #reportLoss: (id: string, loss: Loss) => void = () => undefined;
  #stopDiskWatch: () => void = () => undefined;

  constructor(options: LocalHostOptions) {
    this.#options = options;
    this.layers = options.layers;
    this.#surroundings = { ...options, onChannelLost: this.#onChannelLost };
    this.pools = new Pools({
      memoryMiB: options.poolMemoryMiB,
      canResize: (lane) => this.lanes().some(({ name, canResize }) => name === lane && canResize),
      boot: (placement, signal) => this.#bootForPool(placement, signal),
      discard: (instance) => void this.#discard(instance).catch(() => undefined),
      log: options.log,
    });
  }

  lanes(): LaneDescriptor[] {
    return this.#options.lanes.map((lane) => lane.descriptor);
  }

  capacity(): CapacityReport {
    return this.#options.capacity.report();
  }

  environment(): Record<string, string> {
    return this.#options.gate.environment;
  }

  async adopt(
    residents: Resident[],
    onLost: (id: string, loss: Loss) => void,
    keepsDisk: (id: string) => boolean,
  ): Promise<Map<string, Condition>> {
    const { lanes, disksFolder } = this.#options;
    this.#reportLoss = onLost;
    const wanted = new Map(residents.map((resident) => [resident.id, resident]));
    const found = (await Promise.all(lanes.map((lane) => lane.recover()))).flat();
    const takeBack = async (machine: Machine): Promise<void> => {
      const resident = wanted.get(machine.id);
      if (!resident || !(await machine.keepDisk(resident.disk))) return this.#remove(machine);
      const residence = new Residence(machine, resident, this.#surroundings);
      this.#residences.set(machine.id, residence);
      await residence.recover(resident.condition);
    };
    const limit = pLimit(8);
    await Promise.all(found.map((machine) => limit(takeBack, machine)));
    const writers = (): Writer[] => [
      ...[...this.#residences.values()].filter(({ condition }) => condition === "running"),
      ...Array.from(this.#unclaimed.values(), (machine) => ({ machine, volumeImages: [] })),
    ];
    this.#stopDiskWatch = watchDisk(disksFolder, writers, keepsDisk, (id) => {
      const unclaimed = this.#unclaimed.get(id);
      if (unclaimed) void unclaimed.kill().catch(() => undefined);
      else onLost(id, "host_disk_full");
    });
    return new Map(Array.from(this.#residences, ([id, { condition }]) => [id, condition]));
  }

  async start(placement: Placement, signal?: AbortSignal): Promise<string> {
    const { capacity } = this.#options;
    const { memoryMiB } = placement.resources;
    const askedAt = performance.now();
    capacity.checkNew(memoryMiB);
    capacity.commit(memoryMiB, 1);
    try {
      const instance = (await this.#claim(placement)) ?? (await this.#boot(placement, signal));
      this.#unclaimed.delete(instance.machine.id);
      this.pools.noteWait(placement, performance.now() - askedAt);
      this.#residences.set(instance.machine.id, Residence.of(instance, placement, this.#surroundings));
      return instance.machine.id;
    } catch (error) {
      capacity.commit(-memoryMiB, -1);
      throw error;
    }
  }

  guest(id: string): Guest {
    return this.#find(id).link.instance.guest;
  }

  isReachable(id: string): boolean {
    const residence = this.#residences.get(id);
    return residence?.condition === "running" && residence.link.instance.guest.isConnected;
  }

  checkCharter(charter: Charter): Promise<void> {
    return this.#options.gate.check(charter);
  }

  openGate(id: string, charter: Charter, account: Account): void {
    const { instance } = this.#find(id).link;
    if (instance.gate) instance.gate.open(charter, account);
    else instance.gate = this.#options.gate.attach(instance.guest.network, charter, account);
  }

  closeGate(id: string): void {
    const { instance } = this.#find(id).link;
    instance.gate ??= this.#options.gate.attachClosed(instance.guest.network);
  }

  setCharter(id: string, charter: Charter): void {
    const residence = this.#residences.get(id);
    if (residence?.condition === "running") residence.link.instance.gate?.setCharter(charter);
  }

  async resize(id: string, compute: Compute): Promise<void> {
    await this.#find(id).resize(compute);
  }

  async samples(id: string): Promise<Sample[]> {
    const residence = this.#find(id);
    return residence.condition === "running" ? residence.link.meter.samples() : [];
  }

  activity(id: string): Activity {
    const { machine, guest } = this.#find(id).link.instance;
    return { cpuMs: machine.cpuTimeMs(), traffic: guest.dataFrameCount };
  }

  async freeze(id: string, { insists }: { insists: boolean }): Promise<void> {
    await this.#find(id).freeze(insists);
  }

  async thaw(id: string): Promise<boolean> {
    return this.#find(id).thaw();
  }

  async kill(id: string): Promise<void> {
    await this.#residences.get(id)?.machine.kill();
  }

  async stop(id: string): Promise<void> {
    await this.#find(id).stop();
  }

  checkRoomToRestart(id: string): void {
    this.#find(id).checkRoomToRestart();
  }

  async restart(id: string, placement: Placement, newDisk?: number): Promise<void> {
    await this.#whenBootMayBegin(placement, (image) =>
      this.#find(id).restart({ ...placement, image }, newDisk),
    );
    const residence = this.#find(id);
    await this.#startUp(residence.link.instance, placement.image, true).catch(async (error: unknown) => {
      await residence.stop();
      throw error;
    });
  }

  async keepDisk(id: string, disk: number): Promise<void> {
    await this.#find(id).machine.keepDisk(disk);
  }

  async capture(id: string, layerId: string, since: string | undefined): Promise<LayerSize | undefined> {
    const capture = {
      id: layerId,
      since,
      folder: this.layers.folderOf(layerId),
      reserveBytes: RESERVE_BYTES,
    };
    return this.layers.inLine(() => this.#find(id).whileStill((machine) => machine.capture(capture)));
  }

  async compare(id: string, own: Image, other: Image, maxChanges: number): Promise<FileChange[]> {
    const { gate } = this.#options;
    const [now, then] = [await gate.furnish(own), await gate.furnish(other)];
    return this.layers.inLine(() =>
      this.#find(id).whileStill((machine) =>
        machine.compare(now.layerFolders, then.layerFolders, maxChanges),
      ),
    );
  }

  async destroy(id: string): Promise<void> {
    const residence = this.#residences.get(id);
    if (!residence) return;
    this.#residences.delete(id);
    const idle = residence.vacate();
    const killed = residence.machine.kill();
    this.#remove(residence.machine, Promise.allSettled([idle, killed]));
    await killed;
  }

  stopWaiting(): void {
    const reason = new GloveboxError("sandbox_capacity_unavailable", "The server is stopping. Try again.");
    for (const stop of this.#waiting) stop.abort(reason);
  }

  async close(): Promise<void> {
    this.#stopDiskWatch();
    await this.pools.close();
    while (this.#background.size > 0) await Promise.all(this.#background);
    for (const residence of this.#residences.values()) residence.disconnect();
  }

  async #claim(placement: Placement): Promise<Instance | undefined> {
    const instance = this.pools.claim(placement);
    if (!instance) return undefined;
    const { resources } = placement;
    if (
      resources.cpuCount !== instance.resources.cpuCount ||
      resources.memoryMiB !== instance.resources.memoryMiB
    ) {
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

  async #bootForPool(placement: Placement, signal: AbortSignal): Promise<Instance> {
    this.#options.capacity.checkNew(0);
    const instance = await this.#boot(placement, signal);
    // Every SDK command starts this way. Looking its files up through a new overlay is then already done.
    return this.#orDiscard(
      instance,
      runToExit(instance, placement.image, ["/bin/bash", "-l", "-c", ":"], signal),
    );
  }

  async #boot(placement: Placement, signal?: AbortSignal): Promise<Instance> {
    const lane = this.#options.lanes.find(({ descriptor }) => descriptor.name === placement.lane)!;
    const instance = await this.#whenBootMayBegin(placement, (image) => {
      signal?.throwIfAborted();
      return boot(lane, { ...placement, image }, this.#onChannelLost);
    });
    if (placement.image.start) this.#unclaimed.set(instance.machine.id, instance.machine);
    const isAltered = Boolean(placement.image.changeFolders?.length);
    return this.#orDiscard(instance, this.#startUp(instance, placement.image, isAltered, signal));
  }

  /** A start command that the sandbox's own files have broken must not lock their owner out. */
  async #startUp(
    instance: Instance,
    { start, env }: Image,
    isAltered: boolean,
    signal?: AbortSignal,
  ): Promise<void> {
    if (!start) return;
    const { gate } = this.#options;
    instance.gate = gate.attachClosed(instance.guest.network);
    // AbortSignal.any would leave something on the server's own signal at every boot.
    const stop = new AbortController();
    const abort = (): void => stop.abort(signal?.reason);
    signal?.addEventListener("abort", abort);
    this.#waiting.add(stop);
    const timeoutMs = isAltered ? ALTERED_READY_MS : MAX_READY_MS;
    const deadline = setTimeout(() => stop.abort(), timeoutMs + AGENT_GRACE_MS);
    try {
      signal?.throwIfAborted();
      await startUp(
        instance.guest,
        start,
        { ...gate.environment, ...env },
        { timeoutMs, signal: stop.signal },
      );
    } catch (error) {
      stop.signal.throwIfAborted();
      if (!isAltered || !(error instanceof GloveboxError)) throw error;
    } finally {
      clearTimeout(deadline);
      this.#waiting.delete(stop);
      signal?.removeEventListener("abort", abort);
    }
  }

  async #orDiscard(instance: Instance, work: Promise<unknown>): Promise<Instance> {
    try {
      await work;
      return instance;
    } catch (error) {
      await this.#discard(instance);
      throw error;
    }
  }

  /** `start` gets the image with the gate's files. */
  async #whenBootMayBegin<T>({ image }: Placement, start: (image: Image) => Promise<T>): Promise<T> {
    if (this.#boots.pendingCount >= MAX_WAITING_BOOTS) {
      throw new GloveboxError(
        "sandbox_capacity_unavailable",
        `The host has no room: ${MAX_WAITING_BOOTS} sandboxes are waiting to start. Try again shortly.`,
      );
    }
    return this.#boots(async () =>
      start(await this.#options.gate.furnish(image)).catch((cause: unknown) => {
        if (cause instanceof GloveboxError || cause instanceof ChannelClosedError) throw cause;
        const message = `The sandbox did not start: ${messageOf(cause)}. Run "glovebox doctor" on the host.`;
        throw new GloveboxError("internal", message, { cause });
      }),
    );
  }

  readonly #onChannelLost = (id: string, cause?: ProtocolError): void => {
    if (cause) this.#options.log.warn({ sandbox: id, reason: cause.message }, "an agent broke the protocol");
    if (!this.pools.drop(id)) this.#reportLoss(id, cause ? "protocol_error" : "crashed");
  };

  #find(id: string): Residence {
    const residence = this.#residences.get(id);
    if (!residence) throw new ChannelClosedError("The sandbox has ended.");
    return residence;
  }

  async #discard({ machine, guest, gate }: Instance): Promise<void> {
    this.#unclaimed.delete(machine.id);
    gate?.close();
    guest.disconnect();
    const killed = machine.kill();
    this.#remove(machine, killed);
    await killed;
  }

  #remove(machine: Machine, killed: Promise<unknown> = machine.kill()): void {
    const removal = Promise.allSettled([killed])
      .then(() => this.#removals(() => machine.destroy()))
      .catch((error: unknown) =>
        this.#options.log.error({ sandbox: machine.id, err: error }, "could not remove a sandbox"),
      )
      .finally(() => this.#background.delete(removal));
    this.#background.add(removal);
  }
}
