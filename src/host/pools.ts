/** The host's pools, which share one budget of memory. */
import type { Logger } from "pino";
import { messageOf } from "../errors.ts";
import { Demand, type Sizing } from "./demand.ts";
import type { Placement } from "./host.ts";
import type { Instance } from "./instance.ts";
import { Pool, type PoolReport } from "./pool.ts";

const TICK_MS = 1000;
const TICKS_PER_MEASURE = 5;

export interface PoolOrder {
  placement: Placement;
  sizing: Sizing;
  /** Boots one sandbox even if the minimum is 0. */
  isExpected?: boolean;
  /** Called when it has gone unused for long enough to shrink to nothing. */
  onUnused?: (() => void) | undefined;
}

interface Parts {
  memoryMiB: number;
  boot(placement: Placement, signal: AbortSignal): Promise<Instance>;
  discard(instance: Instance): void;
  log: Logger;
}

export class Pools {
  readonly #parts: Parts;
  readonly #byName = new Map<
    string,
    { pool: Pool; key: string | undefined; onUnused: PoolOrder["onUnused"] }
  >();
  readonly #draining = new Set<Promise<void>>();
  readonly #timer: NodeJS.Timeout;
  #ticks = 0;
  #isClosed = false;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#timer = setInterval(() => this.#tick(), TICK_MS).unref();
  }

  /** A pool of that name with another image is drained, and the new one takes over its size and its counts. */
  set(name: string, { placement, sizing, isExpected, onUnused }: PoolOrder): void {
    if (this.#isClosed) return;
    const [old, key] = [this.#byName.get(name), keyOf(placement)];
    const demand = old?.pool.demand ?? new Demand(sizing);
    demand.setSizing(sizing);
    if (isExpected) demand.expectOne();
    const isSame = old !== undefined && old.key === key;
    if (!isSame) this.remove(name);
    const pool = isSame ? old.pool : this.#makePool(placement, demand);
    this.#byName.set(name, { pool, key, onUnused });
    pool.adjust();
  }

  remove(name: string): void {
    const pool = this.#byName.get(name)?.pool;
    if (!pool) return;
    this.#byName.delete(name);
    const draining = pool.close().finally(() => this.#draining.delete(draining));
    this.#draining.add(draining);
  }

  report(name: string): PoolReport | undefined {
    return this.#byName.get(name)?.pool.report();
  }

  claim(placement: Placement): Instance | undefined {
    const fitting = this.#fitting(placement);
    return (fitting.find(({ readyCount }) => readyCount > 0) ?? fitting[0])?.claim();
  }

  /** How long a create waited for its sandbox, from a pool or not. */
  noteWait(placement: Placement, ms: number): void {
    for (const { demand } of this.#fitting(placement)) demand.noteWait(ms);
  }

  /** Returns whether the sandbox was in a pool. */
  drop(id: string): boolean {
    const pool = this.#all().find((each) => each.drop(id));
    pool?.adjust();
    return pool !== undefined;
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
    const wanted = keyOf(placement);
    return [...this.#byName.values()].flatMap(({ pool, key }) => (wanted && key === wanted ? [pool] : []));
  }

  #makePool(placement: Placement, demand: Demand): Pool {
    const { log } = this.#parts;
    const pool: Pool = new Pool(placement, demand, {
      boot: (signal) => this.#parts.boot(placement, signal),
      discard: (instance) => this.#parts.discard(instance),
      findRoom: (memoryMiB) => this.#findRoom(memoryMiB, pool.readyCount < demand.min),
      onFailure: (error) => log.warn({ reason: messageOf(error) }, "could not refill a pool"),
    });
    return pool;
  }

  /** A pool that is below its minimum may take from those that are above theirs. */
  #findRoom(memoryMiB: number, mayTake: boolean): boolean {
    if (memoryMiB > this.#parts.memoryMiB) return false;
    while (this.#usedMiB() + memoryMiB > this.#parts.memoryMiB) {
      const giver =
        mayTake && largest(this.#all().filter(({ readyCount, demand }) => readyCount > demand.min));
      if (!giver) return false;
      giver.discardOne();
    }
    return true;
  }

  #usedMiB(): number {
    return this.#all().reduce((sum, { memoryMiB }) => sum + memoryMiB, 0);
  }

  #tick(): void {
    const isTimeToMeasure = ++this.#ticks % TICKS_PER_MEASURE === 0;
    while (!this.#findRoom(0, true)) {
      const giver = largest(this.#all().filter(({ readyCount }) => readyCount > 0));
      if (!giver) break;
      giver.discardOne();
    }
    for (const { pool, onUnused } of this.#byName.values()) {
      if (pool.demand.shrinkIfIdle()) onUnused?.();
      pool.adjust();
      if (isTimeToMeasure) void pool.measure();
    }
  }
}

/** A claim can change CPUs and memory, and nothing else. Nothing, for a sandbox that no pool can supply. */
function keyOf({ lane, image, resources, mounts, isDurable }: Placement): string | undefined {
  const isOwn = Boolean(image.changeFolders?.length || mounts?.length || isDurable);
  return isOwn ? undefined : `${lane}/${resources.diskMiB}/${image.id}`;
}

function largest(pools: Pool[]): Pool | undefined {
  return pools.toSorted((a, b) => b.memoryMiB - a.memoryMiB)[0];
}
