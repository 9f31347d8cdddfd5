/** Takes samples from several contenders in alternating rounds, so that drift and idle CPUs affect all alike. */
import { setTimeout as sleep } from "node:timers/promises";

/** The values of each named figure. */
export type Series = Record<string, number[]>;

export interface Contender {
  /** Does the work once, checks its output, and gives one value for each of its figures. */
  sample(): Promise<Record<string, number>>;
  /** Waits for the background work that its samples caused. */
  settle?(): Promise<void>;
}

export interface Schedule {
  /** For each contender. */
  samples: number;
  perRound: number;
  perSecond: number;
  signal: AbortSignal;
}

/** The kernel frees namespaces and loop devices a little after their last process has gone. */
const KERNEL_CLEANUP_MS = 150;

export async function quieten(contender?: Pick<Contender, "settle">): Promise<void> {
  await contender?.settle?.();
  await sleep(KERNEL_CLEANUP_MS);
}

export function record(series: Series, figures: Record<string, number>): void {
  for (const [name, value] of Object.entries(figures)) (series[name] ??= []).push(value);
}

export async function warmUp(contenders: Contender[], count: number, signal: AbortSignal): Promise<void> {
  for (const contender of contenders) {
    for (let done = 0; done < count; done++) {
      signal.throwIfAborted();
      await contender.sample();
    }
    await quieten(contender);
  }
}

/** Samples never overlap. One that overruns its slot delays the next, and `pace` says how often that happened. */
export async function interleave(contenders: Contender[], schedule: Schedule) {
  const { samples, perRound, perSecond, signal } = schedule;
  const series: Series = {};
  let overruns = 0;
  for (let taken = 0; taken < samples; taken += perRound) {
    for (const contender of contenders) {
      for (let index = taken; index < Math.min(taken + perRound, samples); index++) {
        signal.throwIfAborted();
        const nextAt = performance.now() + 1000 / perSecond;
        record(series, await contender.sample());
        const spareMs = nextAt - performance.now();
        if (spareMs < 0) overruns++;
        else await sleep(spareMs);
      }
      await quieten(contender);
    }
  }
  const pace = `Arrival rate ${perSecond}/s, in rounds of ${perRound}; ${overruns} of ${samples * contenders.length} samples overran their slot.`;
  return { series, pace };
}
