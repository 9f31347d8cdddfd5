/** Everything that the host can ask of a sandbox's agent, whatever the lane. */
import type { Duplex } from "node:stream";
import { Channel } from "./channel.ts";
import { Commands } from "./commands.ts";
import { explainFailure } from "./failures.ts";
import { FieldWriter } from "./fields.ts";
import { Files } from "./files.ts";
import { Network } from "./network.ts";
import { Operation, type ProtocolError } from "./protocol.ts";

export class Guest {
  readonly commands: Commands;
  readonly files: Files;
  readonly network: Network;
  readonly #channel: Channel;

  /** `onLost` is called if the agent goes away or breaks the protocol. */
  constructor(socket: Duplex, onLost: (cause?: ProtocolError) => void) {
    this.#channel = new Channel(socket, onLost);
    this.commands = new Commands(this.#channel);
    this.files = new Files(this.#channel);
    this.network = new Network(this.#channel);
  }

  /** Resolves to whether the agent answered. */
  get greeted(): Promise<boolean> {
    return this.#channel.greeted;
  }

  get isConnected(): boolean {
    return this.#channel.isOpen;
  }

  /** Tells the agent when to stop of its own accord, should the server be gone by then. */
  async setLifetime(ms: number): Promise<void> {
    const request = new FieldWriter().u8(Operation.setLifetime).u64(Math.max(0, Math.ceil(ms)));
    await this.#channel
      .open(request, { explain: explainFailure("set the lifetime"), isUrgent: true })
      .result(() => undefined);
  }

  async diskUsedBytes(signal?: AbortSignal): Promise<number> {
    const request = new FieldWriter().u8(Operation.diskUsage);
    const stream = this.#channel.open(request, {
      explain: explainFailure("measure the disk"),
      signal,
      isUrgent: true,
    });
    return stream.result((fields) => fields.u64());
  }

  /** The sandbox keeps running, and can be dialled again. */
  disconnect(): void {
    this.#channel.close();
  }
}
