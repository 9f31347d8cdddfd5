/** Sandboxes that are booted ahead and that no one has touched. None ever comes back. */
import type { PoolReport } from "./host.ts";
import type { Instance } from "./instance.ts";

/** Each claim is followed at once by a command, which a boot would compete with. So each puts the refill off. */
const [REFILL_DELAY_MS, DELAY_PER_CLAIM_MS, MAX_REFILL_DELAY_MS] = [8, 5, 1000];
const RETRY_DELAY_MS = 5000;

export interface PoolOptions {
  size: number;
  boot(): Promise<Instance>;
  onFailure(error: unknown): void;
}

export class Pool {
  readonly #options: PoolOptions;
  readonly #ready: Instance[] = [];
  #timer: NodeJS.Timeout | undefined;
  #refilling: Promise<void> | undefined;
  #refillAt = 0;
  #isClosed = false;
  #hits = 0;
  #misses = 0;

  constructor(options: PoolOptions) {
    this.#options = options;
  }

  report(): PoolReport {
    return { size: this.#options.size, ready: this.#ready.length, hits: this.#hits, misses: this.#misses };
  }

  claim(): Instance | undefined {
    const instance = this.#ready.shift();
    if (instance) this.#hits++;
    else this.#misses++;
    const owedMs = Math.max(REFILL_DELAY_MS, this.#timer ? this.#refillAt - performance.now() : 0);
    this.refillAfter(Math.min(owedMs + DELAY_PER_CLAIM_MS, MAX_REFILL_DELAY_MS));
    return instance;
  }

  /** Takes out a sandbox that died while it waited. */
  remove(id: string): Instance | undefined {
    const index = this.#ready.findIndex(({ machine }) => machine.id === id);
    if (index < 0) return undefined;
    this.refillAfter(REFILL_DELAY_MS);
    return this.#ready.splice(index, 1)[0];
  }

  refillAfter(delayMs: number): void {
    clearTimeout(this.#timer);
    this.#refillAt = performance.now() + delayMs;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#refilling ??= this.#refill().finally(() => (this.#refilling = undefined));
    }, delayMs).unref();
  }

  /** Resolves to the sandboxes that were still waiting. */
  async close(): Promise<Instance[]> {
    this.#isClosed = true;
    await this.#refilling;
    return this.#ready.splice(0);
  }

  async #refill(): Promise<void> {
    try {
      while (this.#ready.length < this.#options.size && !this.#timer && !this.#isClosed) {
        this.#ready.push(await this.#options.boot());
      }
    } catch (error) {
      this.#options.onFailure(error);
      this.refillAfter(RETRY_DELAY_MS);
    }
  }
}
