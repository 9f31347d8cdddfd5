import { setTimeout as sleep } from "node:timers/promises";

/** Resolves to whether it came true in time. */
export async function within(ms: number, isTrue: () => unknown, lookMs = 20): Promise<boolean> {
  for (const giveUpAt = performance.now() + ms; performance.now() < giveUpAt; await sleep(lookMs))
    if (await isTrue()) return true;
  return false;
}
