import { z } from "zod";

export const textSize = (pairs: Record<string, string>): number =>
  Object.entries(pairs).reduce(
    (sum, [key, value]) => sum + Buffer.byteLength(key) + Buffer.byteLength(value),
    0,
  );

/** Environment variables, as Linux can hold them. */
export const Variables = z
  .record(z.string(), z.string())
  .refine((variables) => Object.keys(variables).every((name) => /^[^=]+$/.test(name)), {
    error: 'a name is empty or holds "="',
  })
  .refine((variables) => !Object.entries(variables).flat().join("").includes("\0"), {
    error: "a name or a value holds a NUL character",
  })
  .refine((variables) => textSize(variables) < 127 * 1024, {
    error: "together they must be under 127 KiB. Put large values in a file",
  });
