/** The plans that a spawner has been sent and has not answered. `native/spawner/main.c` has the format. */
import { randomInt } from "node:crypto";
import type { Writable } from "node:stream";

const REPLY_HEADER_BYTES = 12;
const MAX_REPORT_BYTES = 4096;

export type AnyStep = readonly [name: string, ...args: (string | number | undefined)[]];

export class Plans {
  readonly #waiting = new Map<number, { resolve(printed: string): void; reject(error: Error): void }>();
  #unread: Buffer = Buffer.alloc(0);
  /** A VM's spawner outlives the server, and may yet answer the last one. */
  #lastId = randomInt(2 ** 32);

  send(plan: readonly AnyStep[], to: Writable): Promise<string> {
    const body = Buffer.from(plan.flatMap(([name, ...args]) => [name, args.length, ...args]).join("\0"));
    const header = Buffer.alloc(8);
    this.#lastId = (this.#lastId + 1) >>> 0;
    header.writeUInt32LE(this.#lastId, 0);
    header.writeUInt32LE(body.length, 4);
    to.write(Buffer.concat([header, body]));
    return new Promise((resolve, reject) => this.#waiting.set(this.#lastId, { resolve, reject }));
  }

  /** Returns false if the bytes are no reply. */
  receive(bytes: Buffer): boolean {
    let unread = Buffer.concat([this.#unread, bytes]);
    while (unread.length >= REPLY_HEADER_BYTES) {
      const [id, waitStatus, size] = [unread.readUInt32LE(0), unread.readUInt32LE(4), unread.readUInt32LE(8)];
      if (size > MAX_REPORT_BYTES) return false;
      const end = REPLY_HEADER_BYTES + size;
      if (unread.length < end) break;
      const printed = unread.toString("utf8", REPLY_HEADER_BYTES, end).trim();
      const plan = this.#waiting.get(id);
      if (waitStatus === 0) plan?.resolve(printed);
      else plan?.reject(new Error(printed || `a step ended with wait status ${waitStatus}`));
      this.#waiting.delete(id);
      unread = unread.subarray(end);
    }
    this.#unread = unread;
    return true;
  }

  failAll(error: Error): void {
    for (const plan of this.#waiting.values()) plan.reject(error);
    this.#waiting.clear();
    this.#unread = Buffer.alloc(0);
  }
}
