/** Neither a guest nor its VMM has to answer. */
import { GloveboxError } from "../../errors.ts";
import { ChannelClosedError } from "../../guest/channel.ts";

/** An emulated boot takes seconds, and a busy host runs several at once. */
export const BOOT_MS = 180_000;
/** For what a guest does at once. */
export const GUEST_MS = 30_000;

const MAX_MS = 3600_000;

export class VmmGoneError extends ChannelClosedError {
  constructor() {
    super("The sandbox has ended.");
  }
}

export function inTime<T>(answer: Promise<T>, ms: number, who: "VMM" | "kernel"): Promise<T> {
  return new Promise((resolve, reject) => {
    const message = `The sandbox's ${who} did not answer within ${Math.round(ms / 1000)} s. Try again, or kill the sandbox.`;
    const timer = setTimeout(
      () => reject(new GloveboxError("deadline_exceeded", message)),
      Math.min(ms, MAX_MS),
    );
    answer.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
