/** What the tests' own machinery must know of a lane. Tests ask the descriptor, through the fixture `traits`. */

interface Handling {
  /** How many times longer than in a container a test may wait. */
  slowdown: number;
  maxPool: number;
  flags: string[];
}

const USUAL: Handling = { slowdown: 1, maxPool: Infinity, flags: [] };

const HANDLINGS: Record<string, Handling> = {
  container: USUAL,
  gvisor: { slowdown: 2, maxPool: 2, flags: [] },
  microvm: { slowdown: 4, maxPool: 2, flags: ["--allow-emulation"] },
};

export const LANES = Object.keys(HANDLINGS);

/** `vitest.config.ts` sets it for each lane's project. */
export const LANE_UNDER_TEST = process.env.GLOVEBOX_TEST_LANE || undefined;

export function handlingOf(lane = LANE_UNDER_TEST): Handling {
  return HANDLINGS[lane ?? ""] ?? USUAL;
}
