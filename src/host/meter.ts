/** Samples one sandbox's use of CPU, memory and disk, and keeps the last hour. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Sample } from "./host.ts";
import type { Instance } from "./instance.ts";

const INTERVAL_MS = 5000;
const MAX_SAMPLES = 720;
const SAMPLES_PER_REPORT = 60;
/** A sandbox that has used less CPU than this since it was measured cannot have changed much. */
const IDLE_CPU_MS = 2;
const IDLE_PERCENT = 0.1;
const DISK_USAGE_TIMEOUT_MS = 30_000;

type Use = Pick<Sample, "usedBytes" | "cacheBytes" | "diskUsedBytes">;

export class Meter {
  report: ((samples: Sample[]) => void) | undefined;
  readonly #unreported: Sample[] = [];
  readonly #instance: Instance;
  readonly #history: Sample[] = [];
  readonly #timer: NodeJS.Timeout;
  #count = 0;
  #last = { at: Date.now(), cpuMs: 0 };
  #measured: { cpuMs: number; use: Use } | undefined;

  constructor(instance: Instance) {
    this.#instance = instance;
    // Sampling fails only when the sandbox is ending, which its channel reports.
    this.#timer = setInterval(() => void this.#record().catch(() => undefined), INTERVAL_MS).unref();
    // Not before create has been answered.
    void sleep(0)
      .then(() => (this.#last.cpuMs = instance.machine.cpuTimeMs()))
      .catch(() => undefined);
  }

  async samples(): Promise<Sample[]> {
    const { sample } = await this.#take({ evenIfIdle: true });
    return [...this.#history.filter(({ at }) => at < sample.at), sample];
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#flush();
    this.report = undefined;
  }

  #flush(): void {
    const samples = this.#unreported.splice(0);
    if (samples.length > 0) this.report?.(samples);
  }

  async #record(): Promise<void> {
    const { sample, cpuMs } = await this.#take({ evenIfIdle: false });
    this.#last = { at: sample.at, cpuMs };
    const previous = this.#history.at(-1);
    const isSame =
      previous?.usedBytes === sample.usedBytes && previous.cpuPercent + sample.cpuPercent < IDLE_PERCENT;
    if (!isSame) this.#unreported.push(sample);
    if (this.#history.push(sample) > MAX_SAMPLES) this.#history.shift();
    if (++this.#count % SAMPLES_PER_REPORT === 0) this.#flush();
  }

  async #take({ evenIfIdle }: { evenIfIdle: boolean }): Promise<{ sample: Sample; cpuMs: number }> {
    const { machine, guest, resources } = this.#instance;
    const at = Date.now();
    const cpuMs = machine.cpuTimeMs();
    const busy = (cpuMs - this.#last.cpuMs) / Math.max(1, at - this.#last.at) / resources.cpuCount;
    if (evenIfIdle || !this.#measured || cpuMs - this.#measured.cpuMs >= IDLE_CPU_MS) {
      const [memory, diskUsedBytes] = await Promise.all([
        machine.memoryUse(),
        guest.diskUsedBytes(AbortSignal.timeout(DISK_USAGE_TIMEOUT_MS)),
      ]);
      this.#measured = { cpuMs, use: { ...memory, diskUsedBytes } };
    }
    return { sample: { at, resources, cpuPercent: Math.min(100, 100 * busy), ...this.#measured.use }, cpuMs };
  }
}
