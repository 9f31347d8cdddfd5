/** The random tests are short, and the same every time, unless these variables say otherwise. */
import fc from "fast-check";

export const SEED = Number(process.env.GLOVEBOX_TEST_SEED || 4);

/** Multiplies the number of rounds, and the time that they may take. */
export const LENGTH = Number(process.env.GLOVEBOX_TEST_LENGTH || 1);

export function sample<T>(arbitrary: fc.Arbitrary<T>, count: number): T[] {
  return fc.sample(arbitrary, { seed: SEED, numRuns: count * LENGTH, unbiased: true });
}
