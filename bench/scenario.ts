/** What a scenario is given, and what it gives back. */
import type { Floor } from "./baselines/floor.ts";
import type { Launcher } from "./baselines/launcher.ts";
import type { Series } from "./sampling.ts";

export interface Bench {
  /** Few samples and small sizes: enough to see a change, too few for a verdict. */
  quick: boolean;
  signal: AbortSignal;
  /** The path of crun or runc. */
  runtime: string;
  floor: Floor;
  bareRuntime: Launcher;
}

export interface Result {
  title: string;
  unit: string;
  series: Series;
  notes: string[];
  targets: Target[];
  createsPerSecond?: Record<string, number>;
}

export interface Target {
  name: string;
  value: number;
  relation: keyof typeof RELATIONS;
  limit: number;
  met: boolean;
}

const RELATIONS = {
  "<": (value: number, limit: number) => value < limit,
  "≤": (value: number, limit: number) => value <= limit,
  "≥": (value: number, limit: number) => value >= limit,
};

export function target(name: string, value: number, relation: Target["relation"], limit: number): Target {
  return { name, value, relation, limit, met: RELATIONS[relation](value, limit) };
}
