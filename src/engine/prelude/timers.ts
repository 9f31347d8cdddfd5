/** Timers, and the signals that abort a fetch. */
import { cancel, forgetWaiters, wait } from "./host.ts";

type Callback = (...args: unknown[]) => unknown;

/** By the number that a cell knows, which an interval keeps from wait to wait. */
const waitIds = new Map<number, number>();
let lastTimer = 0;

function start(repeats: boolean, callback: Callback, ms: number | undefined, args: unknown[]): number {
  if (typeof callback !== "function") throw new TypeError("A timer needs a function.");
  const timer = ++lastTimer;
  const arm = (): unknown => waitIds.set(timer, wait(fire, "sleep", Number(ms)));
  function fire(): void {
    if (repeats) arm();
    else waitIds.delete(timer);
    callback(...args);
  }
  arm();
  return timer;
}

function clear(timer: number): void {
  cancel(waitIds.get(timer) ?? 0);
  waitIds.delete(timer);
}

/** For a cell that was interrupted. */
export function forgetWaits(): void {
  forgetWaiters();
  waitIds.clear();
}

export const timers = {
  setTimeout: (callback: Callback, ms?: number, ...args: unknown[]) => start(false, callback, ms, args),
  setInterval: (callback: Callback, ms?: number, ...args: unknown[]) => start(true, callback, ms, args),
  setImmediate: (callback: Callback, ...args: unknown[]) => start(false, callback, 0, args),
  clearTimeout: clear,
  clearInterval: clear,
  clearImmediate: clear,
};

const named = (name: string, message: string): Error => Object.assign(new Error(message), { name });

let raise: (signal: AbortSignal, reason: unknown) => void;

export class AbortSignal {
  aborted = false;
  reason: unknown;
  readonly #listeners = new Set<() => void>();

  static {
    raise = (signal, reason) => {
      if (signal.aborted) return;
      Object.assign(signal, { aborted: true, reason });
      for (const listener of signal.#listeners) listener();
    };
  }

  static timeout(ms: number): AbortSignal {
    const signal = new AbortSignal();
    timers.setTimeout(() => raise(signal, named("TimeoutError", "The operation timed out.")), ms);
    return signal;
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  addEventListener(_type: "abort", listener: () => void): void {
    this.#listeners.add(listener);
  }

  removeEventListener(_type: "abort", listener: () => void): void {
    this.#listeners.delete(listener);
  }
}

export class AbortController {
  readonly signal = new AbortSignal();

  abort(reason: unknown = named("AbortError", "The operation was aborted.")): void {
    raise(this.signal, reason);
  }
}
