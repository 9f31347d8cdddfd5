/** Every wait in the suite goes through here, so that `GLOVEBOX_TEST_SLOWDOWN=20` suits an emulated machine. */
import { setTimeout as sleep } from "node:timers/promises";
import { handlingOf } from "./lane.ts";

const SLOWDOWN = Number(process.env.GLOVEBOX_TEST_SLOWDOWN || 1) * handlingOf().slowdown;

export function scaled(ms: number): number {
  return Math.ceil(ms * SLOWDOWN);
}

/** How long a condition that should come true at once may take on a busy machine. */
export const PATIENCE_MS = scaled(30_000);

/** Polls until `probe` gives something truthy, and returns it. Tests that check a value use `expect.poll`. */
export async function until<T>(what: string, probe: () => T | Promise<T>, timeoutMs = PATIENCE_MS) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const value = await probe();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`Gave up after ${timeoutMs} ms of waiting for ${what}.`);
    await sleep(25);
  }
}
