/** What a check is, and what comes of one. */
import { RefusedError } from "../client/http.ts";
import type { Trial } from "./trial.ts";

/** The part of a lane's descriptor that the checks go by. */
export interface Lane {
  name: string;
  available: boolean;
  reason?: string;
  boundary: string;
  runtime?: string;
  basis?: string;
  languages?: string[];
  gpuModels?: object;
  pauseKeeps: string;
  limits: {
    min: { memoryMB: number; diskSizeMB: number };
    max: { cpuCount: number };
    processes: number;
    lifetimeSeconds?: number;
  };
}

export interface Check {
  id: string;
  claim: string;
  /** A lane without it is not asked. */
  needs?: "processes" | "state" | "cores";
  /** It changes its team, or reads all that the team has done. */
  needsNewTeam?: true;
  /** Resolves to what it saw. It fails with a `Breach` if the claim is false, and with any other error if it cannot tell. */
  run(trial: Trial): Promise<string>;
}

export interface Question {
  text: string;
  checks: Check[];
  /** What there is to say that no check can show. */
  notes?(trial: Trial): Promise<string[]> | string[];
}

export class Breach extends Error {}

export function breachIf(isBreached: unknown, saw: string): void {
  if (isBreached) throw new Breach(saw);
}

/** A probe that finds nothing proves nothing, unless it has been seen to find what is there. */
export function control(works: unknown, otherwise: string): void {
  if (!works) throw new Error(otherwise);
}

/** The statuses and codes that count as each kind of refusal. A server that is merely full or broken gives none of them. */
const REFUSALS: Record<"gone" | "paused" | "denied" | "quota" | "full", (string | number)[]> = {
  gone: [404, 502],
  paused: [409],
  denied: [401, 403, "unauthenticated"],
  quota: [429],
  full: [507],
};

/** Resolves to the status or the code of the server's refusal. */
export async function refused(
  kind: keyof typeof REFUSALS,
  request: Promise<unknown>,
  otherwise: string,
): Promise<string | number> {
  try {
    await request;
  } catch (error) {
    if (error instanceof RefusedError && REFUSALS[kind].includes(error.reason)) return error.reason;
    throw error;
  }
  throw new Breach(otherwise);
}
