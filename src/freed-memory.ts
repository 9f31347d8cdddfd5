/**
 * Gives back the memory that a load has left. Buffers come from malloc, which by itself returns only the top of its
 * heap, so one long-lived byte there keeps a busy hour's peak for ever.
 */
import type { Logger } from "pino";
import { Chore } from "./chore.ts";
import { ownProgram } from "./lanes/programs.ts";

const INTERVAL_MS = 10_000;

export function loadTrim(programsFolder: string): () => void {
  const addon = { exports: {} as { trim: () => void } };
  process.dlopen(addon, ownProgram(programsFolder, "trim"));
  return addon.exports.trim;
}

export function returnFreedMemory(programsFolder: string, log: Logger): Chore {
  return new Chore("give back freed memory", INTERVAL_MS, log, loadTrim(programsFolder));
}
