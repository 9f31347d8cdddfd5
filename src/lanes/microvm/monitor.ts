/** QEMU's machine protocol. A guest that has taken QEMU over writes the answers, so they are bounded and not trusted. */
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { z } from "zod";
import { openPipes } from "../line.ts";
import { inTime, VmmGoneError } from "./patience.ts";
import { MONITOR } from "./qemu.ts";

const MAX_MESSAGE_LENGTH = 16 * 1024;
const MAX_BYTES_PER_SECOND = 256 * 1024;
const ANSWER_MS = 60_000;

const Message = z.object({
  id: z.string().optional(),
  event: z.string().optional(),
  return: z.object({ status: z.string().optional() }).optional(),
  error: z.object({ desc: z.string() }).optional(),
  data: z.object({ guest: z.boolean().optional() }).optional(),
});
type Message = z.infer<typeof Message>;

export class Monitor {
  /** Resolves when the VMM has gone, to whether the guest had shut it down. */
  readonly ended: Promise<boolean>;
  readonly #pipes: Duplex | undefined;
  readonly #waiting = new Map<string, (answer?: Message) => void>();
  #unread = "";
  #wasHalted = false;
  #isFirstLine = true;
  #recent = { since: 0, bytes: 0 };

  constructor(ownFolder: string) {
    const path = join(ownFolder, MONITOR);
    const pipes = (this.#pipes = openPipes(`${path}.in`, `${path}.out`, (bytes) => this.#receive(bytes), {
      ref: false,
    }));
    this.ended = new Promise((resolve) =>
      pipes ? pipes.on("close", () => resolve(this.#wasHalted)) : resolve(false),
    );
    pipes?.on("close", () => this.#waiting.forEach((giveUp) => giveUp()));
    // The pipes outlive the server, so it may have been done already.
    pipes?.write('{"execute":"qmp_capabilities"}\n');
  }

  /** Resolves to the status in the answer, if it has one. */
  async ask(execute: string, args: object = {}): Promise<string | undefined> {
    if (!this.#pipes || this.#pipes.destroyed) throw new VmmGoneError();
    const id = randomUUID();
    const answered = new Promise<Message | undefined>((resolve) => this.#waiting.set(id, resolve));
    this.#pipes.write(`${JSON.stringify({ execute, arguments: args, id })}\n`);
    const answer = await inTime(answered, ANSWER_MS, "VMM").finally(() => this.#waiting.delete(id));
    if (!answer) throw new VmmGoneError();
    if (answer.error) throw new Error(`QEMU refused ${execute}: ${answer.error.desc}`);
    return answer.return?.status;
  }

  close(): void {
    this.#pipes?.destroy();
  }

  #receive(bytes: Buffer): void {
    const now = performance.now();
    if (now - this.#recent.since > 1000) this.#recent = { since: now, bytes: 0 };
    if ((this.#recent.bytes += bytes.length) > MAX_BYTES_PER_SECOND) return this.close();
    const lines = (this.#unread + bytes.toString()).split("\n");
    this.#unread = lines.pop()!;
    if (this.#unread.length > MAX_MESSAGE_LENGTH) return this.close();
    for (const line of lines) {
      const message = parse(line);
      // The first may be the rest of one that an earlier server began to read.
      if (!message && !this.#isFirstLine) return this.close();
      this.#isFirstLine = false;
      if (message?.event === "SHUTDOWN") this.#wasHalted = message.data?.guest === true;
      if (message?.id) this.#waiting.get(message.id)?.(message);
    }
  }
}

function parse(line: string): Message | undefined {
  try {
    return Message.parse(JSON.parse(line));
  } catch {
    return undefined;
  }
}
