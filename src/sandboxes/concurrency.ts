/** What the ledger tells of how many sandboxes a team was running. */
import type { Parts } from "./parts.ts";

export interface Interval {
  at: number;
  /** The most that ran at once. */
  concurrent: number;
  started: number;
}

/** Oldest first. It counts back from the `running` that there are now, so it needs no event from before `since`. */
export async function concurrencyOf(
  { ledger }: Pick<Parts, "ledger">,
  teamId: string,
  running: number,
  { since, stepMs }: { since: number; stepMs: number },
): Promise<Interval[]> {
  const STARTS = ["sandbox.created", "sandbox.resumed", "sandbox.rolled_back"] as const;
  const intervals: Interval[] = [];
  let count = 0;
  const reach = (time: number): Interval => {
    for (let at; (at = since + intervals.length * stepMs) <= time;)
      intervals.push({ at, concurrent: count, started: 0 });
    return intervals.at(-1)!;
  };
  const [now, before] = [Date.now(), (await ledger.lastId()) + 1];
  const filter = { teamId, since, types: [...STARTS, "sandbox.paused", "sandbox.ended"] } as const;
  for await (const events of ledger.batches(filter, 0, before)) {
    for (const { type, at, data } of events) {
      const interval = reach(Math.min(at, now));
      if (STARTS.some((start) => start === type)) {
        interval.started++;
        interval.concurrent = Math.max(interval.concurrent, ++count);
      } else if (!("wasPaused" in (data as object))) {
        count--;
      }
    }
  }
  reach(now);
  return intervals.map((each) => ({ ...each, concurrent: Math.max(0, each.concurrent + running - count) }));
}
