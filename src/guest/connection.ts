/** A TCP connection inside a sandbox, as a stream on the host. Destroying it before both ends are done resets it. */
import { Duplex } from "node:stream";
import type { Stream } from "./stream.ts";

/** Counts bytes, and holds them up by returning a promise. */
export type Meter = (bytes: number, direction: "sent" | "received") => Promise<void> | undefined;

/** How long one end has to take the last bytes of a connection that the other is done with. */
const LINGER_MS = 10_000;

export class Connection extends Duplex {
  /** The directions are the sandbox's: it sends what we read. */
  meter: Meter | undefined;
  readonly #stream: Stream;

  constructor(stream: Stream) {
    super({ highWaterMark: 64 * 1024 });
    this.#stream = stream;
    // Whoever listens still hears. An error with no listener would end the server.
    this.on("error", () => undefined);
    // A reader that is held up must still learn of a reset. The bytes before it, such as an error's text, go first.
    void stream.finished.then(() => stream.hasFailed && this.#destroyAfter(stream.hasUnread ? LINGER_MS : 0));
  }

  /** Settles once the agent has let go of the connection, which may be after `close`. */
  get released(): Promise<void> {
    return this.#stream.finished;
  }

  /** Sends these last bytes, and discards whatever else the sandbox sends. */
  finishWith(bytes: Buffer): void {
    this.#destroyAfter(LINGER_MS);
    this.end(bytes).resume();
  }

  override _read(): void {
    this.#readChunk().catch(() => this.destroy(reset()));
  }

  override _writev(chunks: { chunk: Buffer }[], done: (error?: Error) => void): void {
    const buffers = chunks.map(({ chunk }) => chunk).filter(({ length }) => length > 0);
    const size = buffers.reduce((sum, { length }) => sum + length, 0);
    // The pieces of an HTTP message go as one, so that the program wakes once.
    const parts =
      buffers.length > 1 && size <= this.writableHighWaterMark ? [Buffer.concat(buffers)] : buffers;
    void this.#writeAll(parts, done);
  }

  override _final(done: () => void): void {
    this.#stream.endWriting();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    // After a clean end the agent may still hold bytes that the program has not read.
    if (error || !this.writableFinished) this.#stream.close();
    else void this.#linger();
    done(error);
  }

  // Node's HTTP client and server call these on a socket.
  setNoDelay(): this {
    return this;
  }

  setKeepAlive(): this {
    return this;
  }

  setTimeout(): this {
    return this;
  }

  #destroyAfter(ms: number): void {
    if (this.destroyed) return;
    const timer = setTimeout(() => this.destroy(reset()), ms).unref();
    this.once("close", () => clearTimeout(timer));
  }

  async #readChunk(): Promise<void> {
    const bytes = await this.#stream.read();
    if (!bytes?.length) return void this.push(null);
    const delay = this.meter?.(bytes.length, "sent");
    if (delay) await delay;
    if (!this.destroyed) this.push(bytes);
  }

  async #writeAll(parts: Buffer[], done: (error?: Error) => void): Promise<void> {
    try {
      for (const [index, bytes] of parts.entries()) {
        const delay = this.meter?.(bytes.length, "received");
        if (delay) await delay;
        // Whoever wrote the bytes may reuse them once it is called back.
        await this.#stream.write(bytes, index === parts.length - 1 ? () => done() : undefined);
      }
      if (parts.length === 0) done();
    } catch {
      done(reset());
    }
  }

  async #linger(): Promise<void> {
    // A program that has closed its end may take as long as it likes over the rest, as with any TCP peer.
    if (this.readableEnded) return;
    const timer = setTimeout(this.#stream.close, LINGER_MS).unref();
    while (await this.#stream.read().catch(() => undefined));
    clearTimeout(timer);
  }
}

function reset(): Error {
  return Object.assign(new Error("The sandbox reset the connection."), { code: "ECONNRESET" });
}
