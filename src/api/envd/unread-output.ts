/**
 * Works out where to resume for a client that went away while output was on its way.
 * Connect has no acknowledgements, but TCP resets a connection that is closed with data unread.
 */
import type { Socket } from "node:net";

/** How long before the last output a client's unread output may have been sent. */
const IN_FLIGHT_MS = 250;

interface Checkpoint {
  offset: number;
  at: number;
}

export class UnreadOutput {
  readonly #socket: Socket;
  #older: Checkpoint | undefined;
  #newer: Checkpoint | undefined;
  /** A reset that follows the client's goodbye shows only when we write. */
  readonly #probe = (): void => {
    if (this.#socket.writable) this.#socket.write("");
  };

  constructor(socket: Socket) {
    this.#socket = socket.prependOnceListener("end", this.#probe);
  }

  sent(offset: number): void {
    const at = performance.now();
    if (this.#newer && at - this.#newer.at < IN_FLIGHT_MS) return;
    this.#older = this.#newer;
    this.#newer = { offset, at };
  }

  /** Call once, when the stream is over. Gives an offset if the client may have missed what follows it. */
  finish(): number | undefined {
    this.#socket.off("end", this.#probe);
    return this.#socket.errored ? (this.#older ?? this.#newer)?.offset : undefined;
  }
}
