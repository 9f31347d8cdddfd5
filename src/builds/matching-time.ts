/** How long one copy may take to find its files, which is work for the server's one thread. */
import { invalid } from "../errors.ts";
import { doWithin } from "./interruptible.ts";

const [MAX_STRETCH_MS, MAX_TOTAL_MS] = [2000, 6000];

export class MatchingTime {
  #leftMs = MAX_TOTAL_MS;

  spend<T>(work: () => T): T {
    const startedAt = performance.now();
    const timeout = Math.ceil(Math.min(MAX_STRETCH_MS, this.#leftMs));
    if (timeout <= 0) throw tooSlow(MAX_TOTAL_MS);
    try {
      return doWithin(timeout, work);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
      throw tooSlow(timeout < MAX_STRETCH_MS ? MAX_TOTAL_MS : MAX_STRETCH_MS);
    } finally {
      this.#leftMs -= performance.now() - startedAt;
    }
  }
}

function tooSlow(ms: number): Error {
  return invalid(
    `Matching its patterns took over ${ms / 1000} s. Use fewer wildcards, or copy whole folders.`,
  );
}
