/** Looks at each open exchange a few times a second, so that no way of losing access has to announce itself. */
import type { ServerResponse } from "node:http";
import { hasSwitched } from "./upgrades.ts";

const INTERVAL_MS = 250;

export class Sweep {
  readonly #checks = new Set<() => void>();
  #timer: NodeJS.Timeout | undefined;

  /** Aborts `work` when the client goes or `insist` throws, and then fails with the reason. */
  async during(
    response: ServerResponse,
    insist: () => void,
    work: (signal: AbortSignal) => Promise<void>,
  ): Promise<void> {
    const ending = new AbortController();
    const { socket } = response.req;
    const check = (): void => {
      try {
        // Node tells neither a pipelined response nor an unanswered upgrade that its client has gone.
        if (!hasSwitched(response) && socket.readableEnded) socket.destroy();
        if (socket.destroyed) ending.abort();
        else insist();
      } catch (reason) {
        ending.abort(reason);
      }
    };
    response.once("close", () => response.writableFinished || hasSwitched(response) || ending.abort());
    this.#checks.add(check);
    this.#timer ??= setInterval(() => this.#checks.forEach((each) => each()), INTERVAL_MS).unref();
    try {
      await work(ending.signal);
    } catch (error) {
      throw ending.signal.aborted ? ending.signal.reason : error;
    } finally {
      this.#checks.delete(check);
      if (this.#checks.size === 0) {
        clearInterval(this.#timer);
        this.#timer = undefined;
      }
    }
  }
}
