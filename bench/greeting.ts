/** The command that every contender runs, and timing it through the SDK. */
import type { Sandbox } from "e2b";

export const GREET = "echo hi";

export function expectGreeting(who: string, output: string): void {
  if (output !== "hi\n") throw new Error(`For "${GREET}", ${who} printed ${JSON.stringify(output)}.`);
}

/** Both times count from `startedAt`. */
export async function greet(sandbox: Sandbox, startedAt = performance.now()) {
  let firstOutputMs: number | undefined;
  const { stdout, stderr } = await sandbox.commands.run(GREET, {
    onStdout: () => void (firstOutputMs ??= performance.now() - startedAt),
  });
  const exitMs = performance.now() - startedAt;
  expectGreeting(`sandbox ${sandbox.sandboxId}`, stdout + stderr);
  return { firstOutputMs: firstOutputMs!, exitMs };
}
