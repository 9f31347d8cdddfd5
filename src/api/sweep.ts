/** Looks at each open exchange a few times a second, so that no way of losing access has to announce itself. */
import type { ServerResponse } from "node:http";
import { abort } from "../http-hop.ts";
import { hasSwitched } from "./previews/upgrades.ts";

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
        // Node does not tell an unanswered upgrade that its client has gone.
        if (!hasSwitched(response) && socket.readableEnded) socket.destroy();
        if (socket.destroyed) ending.abort();
        else insist();
      } catch (reason) {
        ending.abort(reason);
      }
    };
    response.once("close", () => response.writableFinished || hasSwitched(response) || ending.abort());
    this.#add(check);
    try {
      await work(ending.signal);
    } catch (error) {
      throw ending.signal.aborted ? ending.signal.reason : error;
    } finally {
      this.#checks.delete(check);
    }
  }

  /** Drops the client's connection if it loses its right before the response is over. */
  cutUnless(response: ServerResponse, isAllowed: () => boolean): void {
    const { socket } = response.req;
    const check = (): void => {
      if (socket.destroyed || response.writableFinished) this.#checks.delete(check);
      // A reset also discards what the kernel still holds for the client.
      else if (!isAllowed()) abort(socket);
    };
    this.#add(check);
  }

  #add(check: () => void): void {
    this.#checks.add(check);
    this.#timer ??= setInterval(() => {
      for (const each of this.#checks) each();
      if (this.#checks.size > 0) return;
      clearInterval(this.#timer);
      this.#timer = undefined;
    }, INTERVAL_MS).unref();
  }
}
