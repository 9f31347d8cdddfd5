/** The random tests are short, and the same every time, unless these variables say otherwise. */
import fc from "fast-check";

export const SEED = Number(process.env.GLOVEBOX_TEST_SEED || 4);

/** Multiplies the number of rounds, and the time that they may take. */
export const LENGTH = Number(process.env.GLOVEBOX_TEST_LENGTH || 1);

/** Such a run also has the full-size forms of the stress tests, and the repeats of a check under other conditions. */
export const IS_LONG_RUN = LENGTH > 1;

export function sample<T>(arbitrary: fc.Arbitrary<T>, count: number): T[] {
  return fc.sample(arbitrary, { seed: SEED, numRuns: count * LENGTH, unbiased: true });
}
