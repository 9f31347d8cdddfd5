/** The wire shape of a service. */
import { z } from "@hono/zod-openapi";
import type { Service } from "../../sandboxes/sandbox.ts";
import { Variables } from "../variables.ts";

const Text = (maxLength: number): z.ZodString =>
  z
    .string()
    .min(1)
    .max(maxLength)
    .regex(/^[^\0]*$/, { error: "it must hold no NUL" });

export const ServiceName = z
  .string()
  .toLowerCase()
  .regex(/^[a-z0-9][a-z0-9_-]{0,62}$/, {
    error: `a service's name has up to 63 letters, digits, "_" and "-"`,
  });

export const ServiceSettings = z.strictObject({
  command: Text(16 * 1024).describe("For bash -l -c. It should stay in the foreground."),
  user: Text(256).optional(),
  cwd: Text(4096).optional(),
  envVars: Variables.optional(),
});

export const NewService = ServiceSettings.extend({ name: ServiceName });

export function toService({ envVars, ...service }: z.infer<typeof NewService>): Service {
  return { ...service, env: envVars };
}
