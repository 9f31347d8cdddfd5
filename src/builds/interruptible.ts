/** Only a script's timeout can stop a pattern that backtracks. */
import { createContext, Script } from "node:vm";

const CALL = new Script("work()");
const caller = createContext();

/** Fails with `ERR_SCRIPT_EXECUTION_TIMEOUT` if the work is not done in time. */
export function doWithin<T>(timeout: number, work: () => T): T {
  try {
    return CALL.runInContext(Object.assign(caller, { work }), { timeout, displayErrors: false }) as T;
  } finally {
    caller.work = undefined;
  }
}
