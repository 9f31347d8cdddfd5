/** How long one copy may take to find its files, which is work for the server's one thread. */
import { createContext, Script } from "node:vm";
import { invalid } from "../errors.ts";

const [MAX_STRETCH_MS, MAX_TOTAL_MS] = [2000, 6000];
const CALL = new Script("work()");
const caller = createContext();

export class MatchingTime {
  #leftMs = MAX_TOTAL_MS;

  /** Only a script's timeout can stop a glob that backtracks. */
  spend<T>(work: () => T): T {
    const startedAt = performance.now();
    const timeout = Math.ceil(Math.min(MAX_STRETCH_MS, this.#leftMs));
    if (timeout <= 0) throw tooSlow(MAX_TOTAL_MS);
    try {
      return CALL.runInContext(Object.assign(caller, { work }), { timeout, displayErrors: false }) as T;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
      throw tooSlow(timeout < MAX_STRETCH_MS ? MAX_TOTAL_MS : MAX_STRETCH_MS);
    } finally {
      caller.work = undefined;
      this.#leftMs -= performance.now() - startedAt;
    }
  }
}

function tooSlow(ms: number): Error {
  return invalid(
    `Matching its patterns took over ${ms / 1000} s. Use fewer wildcards, or copy whole folders.`,
  );
}
