/** Notices when a running sandbox's time is up, or it has been idle for too long. */
import type { Activity, Host } from "../host/host.ts";
import type { Sandbox } from "./sandbox.ts";

/** Timers overflow at 24 days, and do not follow a clock that is set. */
const MAX_TIMER_MS = 60_000;
const [MIN_LOOK_MS, MAX_LOOK_MS, LOOKS_PER_TIMEOUT] = [250, 5000, 4];
/** Of one core. A server that waits for requests stays below it. */
const WORKING_CPU_SHARE = 0.02;

export type Deadline = "timeout" | "idle";

interface IdleWatch {
  timer: NodeJS.Timeout;
  activeAt: number;
  callCount: number;
  last: Activity & { at: number };
}

export class Deadlines {
  readonly #host: Host;
  readonly #onDue: (id: string, deadline: Deadline) => void;
  readonly #expiries = new Map<string, NodeJS.Timeout>();
  readonly #watches = new Map<string, IdleWatch>();
  #isClosed = false;

  constructor(host: Host, onDue: (id: string, deadline: Deadline) => void) {
    this.#host = host;
    this.#onDue = onDue;
  }

  /** Call with every change to a sandbox, which also counts as activity. */
  follow(sandbox: Sandbox): void {
    const { id, state, lifecycle } = sandbox;
    clearTimeout(this.#expiries.get(id));
    this.#expiries.delete(id);
    if (state !== "running" || this.#isClosed) {
      clearInterval(this.#watches.get(id)?.timer);
      this.#watches.delete(id);
      return;
    }
    if (!lifecycle.isPersistent) this.#awaitExpiry(sandbox);
    if (lifecycle.idleTimeoutMs !== undefined && !this.#watches.has(id))
      this.#watch(sandbox, lifecycle.idleTimeoutMs);
    this.touch(id);
  }

  touch(id: string): void {
    const watch = this.#watches.get(id);
    if (watch) watch.activeAt = performance.now();
  }

  /** The sandbox is not idle for as long as the call lasts. */
  async during<T>(id: string, call: () => Promise<T> | T): Promise<T> {
    const watch = this.#watches.get(id);
    if (!watch) return call();
    watch.callCount++;
    try {
      return await call();
    } finally {
      watch.callCount--;
      watch.activeAt = performance.now();
    }
  }

  isDue({ id, endAt, lifecycle }: Sandbox, deadline: Deadline): boolean {
    if (deadline === "timeout") return Date.now() >= endAt;
    const watch = this.#watches.get(id);
    return watch?.callCount === 0 && performance.now() - watch.activeAt >= lifecycle.idleTimeoutMs!;
  }

  close(): void {
    this.#isClosed = true;
    for (const timer of this.#expiries.values()) clearTimeout(timer);
    for (const { timer } of this.#watches.values()) clearInterval(timer);
  }

  /** It looks again after it has reported, in case nothing could be done. */
  #awaitExpiry(sandbox: Sandbox, leastMs = 1): void {
    const look = (): void => {
      const isDue = this.isDue(sandbox, "timeout");
      this.#awaitExpiry(sandbox, isDue ? MAX_LOOK_MS : 1);
      if (isDue) this.#onDue(sandbox.id, "timeout");
    };
    this.#expiries.set(
      sandbox.id,
      setTimeout(look, Math.min(MAX_TIMER_MS, Math.max(leastMs, sandbox.endAt - Date.now()))),
    );
  }

  #watch(sandbox: Sandbox, timeoutMs: number): void {
    const { id } = sandbox;
    const look = (): void => {
      const watch = this.#watches.get(id)!;
      const [{ last }, now] = [watch, this.#measure(id) ?? watch.last];
      const isWorking = now.cpuMs - last.cpuMs > WORKING_CPU_SHARE * (now.at - last.at);
      if (isWorking || now.traffic !== last.traffic) this.touch(id);
      watch.last = now;
      if (this.isDue(sandbox, "idle")) this.#onDue(id, "idle");
    };
    const intervalMs = Math.min(MAX_LOOK_MS, Math.max(MIN_LOOK_MS, timeoutMs / LOOKS_PER_TIMEOUT));
    const last = this.#measure(id) ?? { cpuMs: 0, traffic: 0, at: performance.now() };
    this.#watches.set(id, { timer: setInterval(look, intervalMs), activeAt: 0, callCount: 0, last });
  }

  #measure(id: string): IdleWatch["last"] | undefined {
    try {
      return { ...this.#host.activity(id), at: performance.now() };
    } catch {
      // It is pausing or ending, and the watch will hear of that.
      return undefined;
    }
  }
}
