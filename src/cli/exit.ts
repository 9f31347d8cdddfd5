import { constants } from "node:os";

/** The CLI's own exit statuses. Those from 124 up follow `timeout` and `docker run`. */
export const EXIT = {
  noLane: 1,
  tampered: 1,
  checkFailed: 1,
  alreadyServing: 3,
  timedOut: 124,
  failed: 125,
  cannotExecute: 126,
  commandNotFound: 127,
} as const;

/** How a user or a supervisor asks a command to end. */
export const STOP_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** Windows has no numbers for these. */
const POSIX_SIGNALS: Partial<Record<NodeJS.Signals, number>> = { SIGQUIT: 3, SIGPIPE: 13 };

/** The status that a shell gives to a process that this signal ended. */
export function signalStatus(signal: NodeJS.Signals | number): number {
  return 128 + (typeof signal === "number" ? signal : (POSIX_SIGNALS[signal] ?? constants.signals[signal]));
}
