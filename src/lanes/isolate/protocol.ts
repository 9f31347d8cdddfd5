/** What the lane and an engine say to each other, beside each sandbox's own channel. The frames have the channel's form. */
import type { FieldWriter } from "../../guest/fields.ts";
import { encodeHeader } from "../../guest/frames.ts";

/** On the loopback of the engine's container. */
export const ENGINE_PORT = 4000;

export const EngineFrame = {
  /** Opens the one connection that carries `end` and `usage`. */
  control: 16,
  /** Opens a sandbox's channel: its id and, if it is new, its MiB of memory and of files. */
  attach: 17,
  /** A sandbox's id. The engine repeats it once that has ended. */
  end: 18,
  /** From the engine: a sandbox's id, its CPU time in milliseconds, and its bytes of memory. */
  usage: 19,
} as const;

export const LANGUAGES = ["javascript", "typescript"];

export function frame(type: number, fields: FieldWriter): Buffer {
  const payload = fields.finish();
  return Buffer.concat([encodeHeader({ stream: 0, type, payload }), payload]);
}
