/** Time to first output: the two SDK calls, made the same way against Glovebox and against the floor's server. */
import { Sandbox, type SandboxOpts } from "e2b";
import { greet } from "./greeting.ts";

export async function createAndGreet(options: SandboxOpts, template = "base") {
  const startedAt = performance.now();
  const sandbox = await Sandbox.create(template, options);
  const createMs = performance.now() - startedAt;
  return { sandbox, createMs, ...(await greet(sandbox, startedAt)) };
}
