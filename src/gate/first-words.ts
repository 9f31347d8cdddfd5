/** Waits for a connection's opening, without knowing whether the client or the server speaks first. */
import type { Socket } from "node:net";
import { type Duplex, Transform } from "node:stream";
import { abridge, MAX_OPENING_BYTES, type Opening, readOpening, unfinishedOpening } from "./opening.ts";
import { whenReadable } from "./read.ts";
import { lookupVouches } from "./router.ts";

/** A client that has begun TLS or HTTP must finish its opening within this. */
const BEGUN_MS = 30_000;
const SILENT: Opening = { kind: "silent" };
/** Every chunk means reading the opening again, so a client may not send it a byte at a time for long. */
const MAX_CHUNKS = 128;

export interface Heard {
  opening: Opening;
  bytes: Buffer;
  /** The client has half-closed, and the stream has told of it already. */
  hasEnded: boolean;
}

export class FirstWords {
  /** `silent` if the wait ended before the bytes made sense. The client is left paused. */
  readonly heard: Promise<Heard>;
  readonly #client: Duplex;
  #settle: ((heard: Heard) => void) | undefined;
  #bytes: Buffer = Buffer.alloc(0);
  #chunkCount = 0;
  #hasBegun = false;
  #timer: NodeJS.Timeout | undefined;
  #stopWatchingServer: (() => void) | undefined;
  readonly #patienceMs: number;

  /** `patienceMs` is how long bytes that might become HTTP wait for more. */
  constructor(client: Duplex, patienceMs: number) {
    this.#client = client;
    this.#patienceMs = patienceMs;
    this.heard = new Promise((resolve) => (this.#settle = resolve));
    client.on("data", this.#onData).on("end", this.#stop).on("close", this.#stop);
  }

  get isWaiting(): boolean {
    return this.#settle !== undefined;
  }

  /** Ends the wait after `ms`, unless the client has begun TLS or HTTP by then. */
  giveUpAfter(ms: number): void {
    if (!this.isWaiting || this.#hasBegun) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#stop, ms);
  }

  /** Ends the wait if the server speaks. An HTTP/2 server does so too, and its client is sure to follow. */
  async giveWayTo(server: Socket): Promise<void> {
    if (!this.isWaiting) return;
    const cancel = new AbortController();
    this.#stopWatchingServer = () => cancel.abort(SILENT);
    await whenReadable(server, cancel.signal);
    if (!this.isWaiting) return;
    const start = server.read() as Buffer | null;
    if (start) server.unshift(start);
    const isHttp2Settings = start && start.length >= 9 && start[3] === 4 && start.readUInt32BE(5) === 0;
    this.giveUpAfter(isHttp2Settings ? BEGUN_MS : 0);
  }

  readonly #onData = (chunk: Buffer): void => {
    this.#bytes = this.#bytes.length > 0 ? Buffer.concat([this.#bytes, chunk]) : chunk;
    const reading = readOpening(this.#bytes);
    if (typeof reading !== "string") return this.#finish(reading);
    this.giveUpAfter(reading === "begun" ? BEGUN_MS : this.#patienceMs);
    this.#hasBegun ||= reading === "begun";
    if (++this.#chunkCount > MAX_CHUNKS || this.#bytes.length >= MAX_OPENING_BYTES) this.#stop();
  };

  readonly #stop = (): void => this.#finish(this.#hasBegun ? unfinishedOpening(this.#bytes) : SILENT);

  #finish(opening: Opening): void {
    clearTimeout(this.#timer);
    this.#stopWatchingServer?.();
    this.#client.pause().off("data", this.#onData).off("end", this.#stop).off("close", this.#stop);
    this.#settle?.({ opening, bytes: this.#bytes, hasEnded: this.#client.readableEnded });
    this.#settle = undefined;
  }
}

/**
 * For a connection that was let through on the strength of a lookup, before its client had made itself clear.
 * A TLS hello waits until it is whole, and passes if its name does. HTTP fails, since it is too late to relay it.
 */
export function lateOpeningGuard(port: number, allowsName: (name: string) => boolean): Transform {
  let seen: Buffer | undefined = Buffer.alloc(0);
  const held: Buffer[] = [];
  const passes = (opening: Opening): boolean => {
    if (opening.kind === "tls" && opening.name !== undefined) return allowsName(opening.name);
    return opening.kind !== "h2c" && lookupVouches(opening, port);
  };
  return new Transform({
    transform(chunk: Buffer, _encoding, done) {
      if (!seen) return done(null, chunk);
      seen = Buffer.concat([seen, chunk]);
      const reading = readOpening(seen);
      if (reading === "unclear") {
        seen = abridge(seen);
        return done(null, chunk);
      }
      held.push(chunk);
      if (reading === "begun" && held.length <= MAX_CHUNKS && seen.length < MAX_OPENING_BYTES) return done();
      seen = undefined;
      if (reading !== "begun" && passes(reading)) done(null, Buffer.concat(held.splice(0)));
      else done(new Error("a late request or hello"));
    },
  });
}
