/** Hands plans to the spawner, a small C program that forks and mounts on the server's behalf. */
import { type ChildProcessByStdio, spawn } from "node:child_process";
import { once } from "node:events";
import type { Readable, Writable } from "node:stream";
import type { Step } from "./steps.ts";

const REPLY_HEADER_BYTES = 12;

export class Spawner {
  readonly #program: string;
  readonly #plans = new Map<number, (succeeded: boolean, printed: string) => void>();
  #child: ChildProcessByStdio<Writable, Readable, null> | undefined;
  #lastId = 0;

  constructor(program: string) {
    this.#program = program;
  }

  /** Resolves to, or rejects with, the first 4 KiB that the steps printed. */
  run(plan: Step[]): Promise<string> {
    const tokens = plan.flatMap(([name, ...args]) => [name, args.length, ...args]);
    const body = Buffer.from(tokens.join("\0"));
    const header = Buffer.alloc(8);
    this.#lastId = (this.#lastId + 1) >>> 0;
    header.writeUInt32LE(this.#lastId, 0);
    header.writeUInt32LE(body.length, 4);
    this.#child ??= this.#start();
    this.#child.stdin.write(Buffer.concat([header, body]));
    return new Promise((resolve, reject) => {
      this.#plans.set(this.#lastId, (succeeded, printed) =>
        succeeded ? resolve(printed) : reject(new Error(printed)),
      );
    });
  }

  /** Ends the plans that are under way. */
  async close(): Promise<void> {
    if (!this.#child) return;
    this.#child.stdin.end();
    await once(this.#child, "close");
  }

  #start(): ChildProcessByStdio<Writable, Readable, null> {
    // In a session of its own, so that Ctrl-C on the server does not reach sandboxes.
    const child = spawn(this.#program, [], {
      detached: true,
      cwd: "/",
      env: { PATH: "/usr/sbin:/usr/bin:/sbin:/bin" },
      stdio: ["pipe", "pipe", "ignore"],
    });
    let unread: Buffer = Buffer.alloc(0);
    child.stdout.on("data", (bytes: Buffer) => (unread = this.#takeReplies(Buffer.concat([unread, bytes]))));

    let reason = "it exited";
    for (const source of [child, child.stdin]) source.on("error", (error: Error) => (reason = error.message));
    child.on("close", () => {
      this.#child = undefined;
      for (const settle of this.#plans.values()) settle(false, `the spawner stopped: ${reason}`);
      this.#plans.clear();
    });
    return child;
  }

  /** Returns the bytes of a reply that is not whole yet. */
  #takeReplies(bytes: Buffer): Buffer {
    while (bytes.length >= REPLY_HEADER_BYTES) {
      const end = REPLY_HEADER_BYTES + bytes.readUInt32LE(8);
      if (bytes.length < end) break;
      const id = bytes.readUInt32LE(0);
      const waitStatus = bytes.readUInt32LE(4);
      const printed = bytes.toString("utf8", REPLY_HEADER_BYTES, end).trim();
      const silence = waitStatus === 0 ? "" : `a step ended with wait status ${waitStatus}`;
      this.#plans.get(id)?.(waitStatus === 0, printed || silence);
      this.#plans.delete(id);
      bytes = bytes.subarray(end);
    }
    return bytes;
  }
}
