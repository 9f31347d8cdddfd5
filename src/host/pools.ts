/** The host's pools, which share one budget of memory. */
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import { messageOf } from "../errors.ts";
import { Demand, type Sizing } from "./demand.ts";
import type { Placement } from "./host.ts";
import type { Instance } from "./instance.ts";
import { chooseGivers, heldByOwner } from "./pool-budget.ts";
import { Pool, type PoolReport } from "./pool.ts";

const TICK_MS = 1000;
const TICKS_PER_MEASURE = 5;
/** What a start command will use is not known until it has run, so this bounds how far the budget can be passed. */
const STARTS_PER_OWNER = 4;

export interface PoolOrder {
  /** The budget is shared fairly between owners. */
  owner: string;
  placement: Placement;
  sizing: Sizing;
  /** Boots one sandbox even if the minimum is 0. */
  isExpected?: boolean;
  /** Called when it has gone unused for long enough to shrink to nothing. */
  onUnused?: (() => void) | undefined;
}

interface Parts {
  /** What they may use together. It shrinks as the host fills. */
  memoryMiB(): number;
  canResize(lane: string): boolean;
  boot(placement: Placement, signal: AbortSignal): Promise<Instance>;
  discard(instance: Instance): void;
  log: Logger;
}

export class Pools {
  readonly #parts: Parts;
  readonly #byName = new Map<string, { pool: Pool; onUnused: PoolOrder["onUnused"] }>();
  /** Two tags of one build have the same key. */
  readonly #byKey = new Map<string | undefined, Pool[]>();
  readonly #draining = new Set<Promise<void>>();
  readonly #timer: NodeJS.Timeout;
  #ticks = 0;
  #isClosed = false;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#timer = setInterval(() => this.#tick(), TICK_MS).unref();
  }

  /** A pool of that name with another placement is drained, and the new one takes over its size and its counts. */
  set(name: string, { owner, placement, sizing, isExpected, onUnused }: PoolOrder): void {
    if (this.#isClosed || this.#keyOf(placement) === undefined) return;
    const old = this.#byName.get(name)?.pool;
    const demand = old?.demand ?? new Demand(sizing);
    demand.setSizing(sizing);
    if (isExpected) demand.expectOne();
    const isSame = old !== undefined && isDeepStrictEqual(old.placement, placement);
    if (!isSame) this.remove(name);
    const pool = isSame ? old : this.#add(owner, placement, demand);
    this.#byName.set(name, { pool, onUnused });
    pool.adjust();
  }

  remove(name: string): void {
    const pool = this.#byName.get(name)?.pool;
    if (!pool) return;
    this.#byName.delete(name);
    const others = this.#fitting(pool.placement).filter((each) => each !== pool);
    if (others.length > 0) this.#byKey.set(this.#keyOf(pool.placement), others);
    else this.#byKey.delete(this.#keyOf(pool.placement));
    const draining = pool.close().finally(() => this.#draining.delete(draining));
    this.#draining.add(draining);
  }

  report(name: string): PoolReport | undefined {
    return this.#byName.get(name)?.pool.report();
  }

  readyIn(lane: string): number {
    return this.#all().reduce((sum, pool) => sum + (pool.placement.lane === lane ? pool.readyCount : 0), 0);
  }

  claim(placement: Placement): Instance | undefined {
    const fitting = this.#fitting(placement);
    return (fitting.find(({ readyCount }) => readyCount > 0) ?? fitting[0])?.claim();
  }

  /** How long a create waited for its sandbox, from a pool or not. */
  noteWait(placement: Placement, ms: number): void {
    for (const { demand } of this.#fitting(placement)) demand.noteWait(ms);
  }

  /** Returns whether the sandbox was in a pool. Its place is filled at the next tick, so one that dies at once cannot spin. */
  drop(id: string): boolean {
    return this.#all().some((pool) => pool.drop(id));
  }

  /** Discards sandboxes until the pools are within their budget. */
  shrinkToFit(): void {
    const excessMiB = this.#excessMiB();
    if (excessMiB > 0 && !this.#free(excessMiB, -Infinity)) this.empty();
  }

  /** They fill again once the host has room. */
  empty(): void {
    for (const pool of this.#all()) while (pool.readyCount > 0) pool.discardOne();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#timer);
    for (const name of this.#byName.keys()) this.remove(name);
    await Promise.all(this.#draining);
  }

  #all(): Pool[] {
    return Array.from(this.#byName.values(), ({ pool }) => pool);
  }

  #fitting(placement: Placement): Pool[] {
    return this.#byKey.get(this.#keyOf(placement)) ?? [];
  }

  #add(owner: string, placement: Placement, demand: Demand): Pool {
    const { log } = this.#parts;
    const starting = (): number =>
      this.#all().reduce(
        (sum, each) => sum + (each.owner === owner && each.placement.image.start ? each.bootCount : 0),
        0,
      );
    const pool: Pool = new Pool(owner, placement, demand, {
      boot: (signal) => this.#parts.boot(placement, signal),
      discard: (instance) => this.#parts.discard(instance),
      mayStart: () => starting() < STARTS_PER_OWNER,
      findRoom: (memoryMiB) => this.#findRoom(memoryMiB, pool),
      onFailure: (error) => log.warn({ reason: messageOf(error) }, "could not refill a pool"),
    });
    this.#byKey.set(this.#keyOf(placement), [...this.#fitting(placement), pool]);
    return pool;
  }

  /** Only a pool that is below its minimum takes from others, and from no owner who would then have less than its own. */
  #findRoom(memoryMiB: number, taker: Pool): boolean {
    const shortMiB = this.#excessMiB() + memoryMiB;
    if (shortMiB <= 0) return true;
    if (taker.readyCount + taker.bootCount >= taker.min) return false;
    return this.#free(shortMiB, (heldByOwner(this.#all()).get(taker.owner) ?? 0) + memoryMiB);
  }

  #free(shortMiB: number, floorMiB: number): boolean {
    const givers = chooseGivers(this.#all(), shortMiB, floorMiB);
    for (const giver of givers ?? []) giver.discardOne();
    return givers !== undefined;
  }

  #excessMiB(): number {
    return this.#all().reduce((sum, { memoryMiB }) => sum + memoryMiB, -this.#parts.memoryMiB());
  }

  #tick(): void {
    const isTimeToMeasure = ++this.#ticks % TICKS_PER_MEASURE === 0;
    this.shrinkToFit();
    for (const { pool, onUnused } of this.#byName.values()) {
      if (pool.demand.shrinkIfIdle()) onUnused?.();
      pool.adjust();
      if (isTimeToMeasure) void pool.measure();
    }
  }

  /** A claim can at most change CPUs and memory. Nothing, for a sandbox that no pool can supply. */
  #keyOf({ lane, image, resources, mounts, isDurable, memory, tenant = "" }: Placement): string | undefined {
    if (image.changeFolders?.length || mounts?.length || isDurable || memory) return undefined;
    const compute = this.#parts.canResize(lane) ? "any" : `${resources.cpuCount}x${resources.memoryMiB}`;
    return `${lane}/${compute}/${resources.diskMiB}/${image.id}/${tenant}`;
  }
}
