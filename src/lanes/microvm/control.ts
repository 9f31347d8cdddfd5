/** Sends plans to the spawner that is a guest's first process. */
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { openPipes } from "../line.ts";
import { Plans } from "../plans.ts";
import type { GuestStep } from "./guest-steps.ts";
import { inTime, VmmGoneError } from "./patience.ts";

/** A few replies, since some may be to plans that were given up. */
const MAX_BYTES_PER_PLAN = 64 * 1024;

export class Control {
  readonly #path: string;
  readonly #plans = new Plans();
  #pipes: Duplex | undefined;
  #planCount = 0;
  #allowedBytes = 0;

  constructor(ownFolder: string) {
    this.#path = join(ownFolder, "control");
  }

  /** The pipes are read only while a plan is under way, so a guest cannot keep the server busy through them. */
  async run(plan: GuestStep[], timeoutMs: number): Promise<string> {
    const pipes = (this.#pipes ??= this.#open());
    this.#planCount++;
    this.#allowedBytes = MAX_BYTES_PER_PLAN;
    try {
      return await inTime(this.#plans.send(plan, pipes), timeoutMs, "kernel");
    } finally {
      if (--this.#planCount === 0) this.#fail(pipes, new VmmGoneError());
    }
  }

  #open(): Duplex {
    const pipes: Duplex | undefined = openPipes(`${this.#path}.in`, `${this.#path}.out`, (bytes) => {
      if ((this.#allowedBytes -= bytes.length) < 0 || !this.#plans.receive(bytes))
        this.#fail(pipes!, new Error("the guest's answer is malformed"));
    });
    if (!pipes) throw new VmmGoneError();
    return pipes.on("close", () => this.#fail(pipes, new VmmGoneError()));
  }

  #fail(pipes: Duplex, error: Error): void {
    if (pipes !== this.#pipes) return;
    this.#pipes = undefined;
    pipes.destroy();
    this.#plans.failAll(error);
  }
}
