/** A sandbox's TCP connections and DNS queries. Whatever they say of their destination is only a claim. */
import ipaddr from "ipaddr.js";
import { GloveboxError } from "../errors.ts";
import type { Channel } from "./channel.ts";
import { Connection } from "./connection.ts";
import { errno, explainFailure, type Explanations } from "./failures.ts";
import { FieldWriter } from "./fields.ts";
import { CHUNK_BYTES, Operation, SHARED_WINDOW_BYTES, TCP_FRAME_BYTES } from "./protocol.ts";
import type { Stream } from "./stream.ts";

export interface Outbound {
  connection: Connection;
  address: ipaddr.IPv4 | ipaddr.IPv6;
  port: number;
}

export interface Query {
  /** The address that the program sent it to. */
  server: string;
  message: Buffer;
  answer(message: Buffer): Promise<void>;
}

const MAX_INBOUND = 256;
const MAX_WAITING = 1024;
const ENVELOPE_BYTES = 12;

const TOO_OLD: Explanations = {
  [errno.ENOSYS]: [
    "unsupported",
    "an older Glovebox started this sandbox, with no network. Create a new one",
  ],
};

export class Network {
  readonly #channel: Channel;
  /** Those who wait for an inbound slot, oldest first. */
  readonly #waiters = new Set<() => void>();
  #streamCount = 0;
  #inboundCount = 0;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  /** Waits for the next connection that a program opens to somewhere outside. */
  async accept(): Promise<Outbound> {
    const stream = this.#open(new FieldWriter().u8(Operation.accept), "accept a connection", {});
    const destination = await stream.readFields((fields) => {
      const port = fields.u32();
      const address = ipaddr.fromByteArray([...fields.rest().subarray(0, 17)]);
      if (port > 0xffff) throw new RangeError("no such port");
      const isMapped = address instanceof ipaddr.IPv6 && address.isIPv4MappedAddress();
      return { port, address: isMapped ? address.toIPv4Address() : address };
    });
    return { ...destination, connection: new Connection(stream) };
  }

  /**
   * Connects to a port on the sandbox's own loopback address, IPv4 or IPv6. `signal` applies until it resolves.
   * If the sandbox has all the connections that it may, this waits its turn for up to `maxWaitMs`.
   */
  async dial(port: number, signal?: AbortSignal, maxWaitMs = 0): Promise<Connection> {
    signal?.throwIfAborted();
    if (this.#inboundCount < MAX_INBOUND) this.#inboundCount++;
    else await this.#waitForSlot(maxWaitMs, signal);
    let stream: Stream;
    try {
      signal?.throwIfAborted();
      stream = this.#open(new FieldWriter().u8(Operation.dial).u32(port), `connect to port ${port}`, {
        [errno.ECONNREFUSED]: ["port_closed", "the sandbox is running but the port is not open"],
      });
    } catch (error) {
      this.#releaseSlot();
      throw error;
    }
    void stream.finished.then(() => this.#releaseSlot());
    signal?.addEventListener("abort", stream.close);
    try {
      if (!(await stream.read())) throw stream.violation("a connection ended before it began");
      return new Connection(stream);
    } finally {
      signal?.removeEventListener("abort", stream.close);
    }
  }

  /** The DNS queries that come over UDP. One reader at a time. */
  async *queries(): AsyncGenerator<Query> {
    const stream = this.#channel.open(new FieldWriter().u8(Operation.lookups), {
      explain: explainFailure("read DNS queries", undefined, TOO_OLD),
    });
    try {
      for (let payload; (payload = await stream.read());) {
        if (payload.length < ENVELOPE_BYTES) throw stream.violation("a query has no envelope");
        const envelope = payload.subarray(0, ENVELOPE_BYTES);
        yield {
          server: envelope.subarray(0, 4).join("."),
          message: payload.subarray(ENVELOPE_BYTES),
          answer: (message) => stream.write(Buffer.concat([envelope, message])),
        };
      }
    } finally {
      stream.close();
    }
  }

  async #waitForSlot(maxWaitMs: number, signal: AbortSignal | undefined): Promise<void> {
    if (maxWaitMs === 0) throw tooManyInbound();
    if (this.#waiters.size >= MAX_WAITING) throw tooManyInbound(`, and ${MAX_WAITING} more are waiting`);
    const hasSlot = await new Promise<boolean>((resolve) => {
      const leave = (isServed: boolean): void => {
        this.#waiters.delete(takeSlot);
        clearTimeout(deadline);
        signal?.removeEventListener("abort", giveUp);
        resolve(isServed);
      };
      const takeSlot = (): void => leave(true);
      const giveUp = (): void => leave(false);
      const deadline = setTimeout(giveUp, maxWaitMs);
      signal?.addEventListener("abort", giveUp);
      this.#waiters.add(takeSlot);
    });
    if (hasSlot) return;
    signal?.throwIfAborted();
    throw tooManyInbound();
  }

  /** A slot that someone waits for is never free, so no newcomer can take it first. */
  #releaseSlot(): void {
    const [next] = this.#waiters;
    if (next) next();
    else this.#inboundCount--;
  }

  #open(request: FieldWriter, action: string, explanations: Explanations): Stream {
    const stream = this.#channel.open(request, {
      explain: explainFailure(action, undefined, { ...TOO_OLD, ...explanations }),
      frameBytes: TCP_FRAME_BYTES,
      windowBytes: () => Math.max(CHUNK_BYTES, SHARED_WINDOW_BYTES / this.#streamCount),
    });
    this.#streamCount++;
    void stream.finished.then(() => this.#streamCount--);
    return stream;
  }
}

function tooManyInbound(detail = ""): GloveboxError {
  return new GloveboxError(
    "limit_reached",
    `${MAX_INBOUND} connections into the sandbox are open, which is the most${detail}. Close some.`,
  );
}
