/** Keeps requests and changes of state apart: a request waits for a pause or a resume, and a pause for a request. */
import { setTimeout as sleep } from "node:timers/promises";

/** The longest that a pause waits. A slow upload must not put off a deadline. */
const GRACE_MS = 3000;
const LOOK_MS = 5;

interface Call {
  id: string;
  isAnswered: () => boolean;
}

export class Admissions {
  /** Those whose record may say running while the host does not have them ready. */
  readonly #held = new Set<string>();
  readonly #calls = new Set<Call>();

  isHeld(id: string): boolean {
    return this.#held.has(id);
  }

  /** Call in the sandbox's turn, which is what requests then wait for. */
  async hold<T>(id: string, change: () => Promise<T>): Promise<T> {
    this.#held.add(id);
    try {
      return await change();
    } finally {
      this.#held.delete(id);
    }
  }

  /** Returns a function to call when the request is over. */
  admit(id: string, isAnswered: () => boolean): () => void {
    const call = { id, isAnswered };
    this.#calls.add(call);
    return () => this.#calls.delete(call);
  }

  async answered(id: string): Promise<void> {
    const giveUpAt = performance.now() + GRACE_MS;
    const isWaiting = (call: Call): boolean => call.id === id && !call.isAnswered();
    while ([...this.#calls].some(isWaiting) && performance.now() < giveUpAt) await sleep(LOOK_MS);
  }
}
