/** `glovebox warm`. */
import { query, route } from "../client/paths.ts";
import { invalid } from "../errors.ts";
import type { Home } from "../home.ts";
import type { Pool } from "../sdk/wire.ts";
import { untilProvided } from "./provide.ts";
import { TeamClient, type TeamOptions } from "./team-client.ts";
import { formatBytes, formatPercent, note, printJson, printList, report } from "./terminal.ts";

export interface WarmOptions extends TeamOptions {
  lane?: string;
  min?: number;
  max?: number;
  /** Milliseconds. */
  p90?: number;
  /** Seconds. */
  idle?: number;
  unset?: boolean;
}

export async function warm(home: Home, template: string | undefined, options: WarmOptions): Promise<void> {
  const { lane, min, max, p90, idle, unset, json } = options;
  if (template === undefined) {
    if (unset || (lane ?? min ?? max ?? p90 ?? idle) !== undefined)
      throw invalid('Name the template, as in "glovebox warm base --min 2".');
    return listPools(await TeamClient.open(home, options), options);
  }
  const path = route`/pools/${template}`;
  if (min !== undefined && max !== undefined && max < min)
    throw invalid(`--max, ${max}, is below --min, ${min}.`);
  const client = await TeamClient.open(home, options);
  if (unset) {
    await client.call("DELETE", path + query({ lane }));
    return report(
      options,
      { templateID: template, lane, set: false },
      `The pool of ${template} has no settings of its own now.`,
    );
  }
  await untilProvided(client, template, lane);
  const sizing = { min: min ?? Math.min(1, max ?? 1), max, p90LimitMs: p90, idleSeconds: idle };
  const pool = await client.call<Pool>("PUT", path, { lane, ...sizing });
  if (json) return printJson(pool);
  if (pool.problem) return note(`The settings are stored, but the pool is short. ${pool.problem}`);
  const count = pool.min === pool.max ? pool.min : `${pool.min} to ${pool.max}`;
  note(
    `The pool of ${pool.templateID} keeps ${count} waiting in the ${pool.lane} lane. "glovebox warm" shows how full it is.`,
  );
}

async function listPools(client: TeamClient, options: TeamOptions): Promise<void> {
  const pools = await client.call<Pool[]>("GET", "/pools");
  await printList(
    pools,
    {
      TEMPLATE: ({ templateID }) => templateID,
      SET: ({ set }) => (set ? "yes" : "no"),
      MIN: ({ min }) => String(min),
      MAX: ({ max }) => String(max),
      READY: ({ ready, size }) => `${ready}/${size}`,
      HITS: ({ hits }) => String(hits),
      MISSES: ({ misses }) => String(misses),
      "HIT RATE": ({ hitRate }) => formatPercent(hitRate),
      "P90 WAIT": ({ p90WaitMs }) => (p90WaitMs === undefined ? "" : `${Math.round(p90WaitMs)} ms`),
      MEMORY: ({ memoryMB }) => formatBytes(memoryMB * 2 ** 20),
      LANE: ({ lane }) => lane,
    },
    options,
  );
  if (options.json) return;
  for (const { templateID, lane, problem } of pools)
    if (problem) note(`The pool of ${templateID} in the ${lane} lane is short. ${problem}`);
}
