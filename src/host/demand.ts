/** How large a pool should be, from how it has been used. */

const MAX_WAITS = 100;
/** Fewer say nothing of a 90th percentile. */
const MIN_WAITS = 5;

export interface Sizing {
  min: number;
  max: number;
  /** The pool doubles whenever the 90th percentile of waits is longer. */
  p90LimitMs?: number | undefined;
  /** The pool halves each time that it goes unused for this long. */
  idleMs: number;
}

export class Demand {
  #sizing: Sizing;
  #size = 0;
  #hits = 0;
  #misses = 0;
  #quietSince = performance.now();
  readonly #waits: number[] = [];
  /** Waits from before the last doubling have been answered. */
  #unansweredCount = 0;

  constructor(sizing: Sizing) {
    this.#sizing = sizing;
    this.#resize(0);
  }

  get size(): number {
    return this.#size;
  }

  get min(): number {
    return this.#sizing.min;
  }

  report(): Sizing & { size: number; hits: number; misses: number; p90WaitMs: number | undefined } {
    return {
      ...this.#sizing,
      size: this.#size,
      hits: this.#hits,
      misses: this.#misses,
      p90WaitMs: p90Of(this.#waits),
    };
  }

  setSizing(sizing: Sizing): void {
    this.#sizing = sizing;
    this.#resize(this.#size);
  }

  expectOne(): void {
    this.#quietSince = performance.now();
    this.#resize(Math.max(1, this.#size));
  }

  noteClaim(isHit: boolean): void {
    this.#quietSince = performance.now();
    if (isHit) this.#hits++;
    else this.#misses++;
    this.#resize(this.#size + Number(!isHit));
  }

  noteWait(ms: number): void {
    if (this.#waits.push(ms) > MAX_WAITS) this.#waits.shift();
    const { p90LimitMs } = this.#sizing;
    if (p90LimitMs === undefined || ++this.#unansweredCount < MIN_WAITS) return;
    if (p90Of(this.#waits.slice(-this.#unansweredCount))! <= p90LimitMs) return;
    this.#unansweredCount = 0;
    this.#resize(2 * this.#size);
  }

  /** Returns whether that leaves nothing. */
  shrinkIfIdle(): boolean {
    if (performance.now() - this.#quietSince < this.#sizing.idleMs) return false;
    this.#quietSince = performance.now();
    this.#resize(Math.floor(this.#size / 2));
    return this.#size === 0;
  }

  #resize(size: number): void {
    this.#size = Math.min(this.#sizing.max, Math.max(this.#sizing.min, size));
  }
}

function p90Of(values: number[]): number | undefined {
  return values.toSorted((a, b) => a - b)[Math.ceil(0.9 * values.length) - 1];
}
