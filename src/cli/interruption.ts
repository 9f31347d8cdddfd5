/** Ctrl-C and its like, for a command that has things to do before it exits. */
import { signalStatus, STOP_SIGNALS } from "./exit.ts";
import { note } from "./terminal.ts";

/** Resolves to the exit status. The first Ctrl-C aborts the signal, and a second ends the process. */
export async function untilInterrupted(work: (signal: AbortSignal) => Promise<number>): Promise<number> {
  const interruption = new AbortController();
  for (const name of STOP_SIGNALS)
    process.once(name, () => {
      note("Stopping, and removing what was made.");
      interruption.abort(name);
    });
  const { signal } = interruption;
  return work(signal).catch((error: unknown) =>
    signal.aborted ? signalStatus(signal.reason as NodeJS.Signals) : Promise.reject(error),
  );
}

export function whenInterrupted(): Promise<number> {
  return new Promise((resolve) => {
    // With `once`, a second Ctrl-C ends this process even if the server hangs.
    for (const signal of [...STOP_SIGNALS, "SIGQUIT"] as const)
      process.once(signal, () => resolve(signalStatus(signal)));
  });
}
