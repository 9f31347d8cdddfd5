/** Short ways to run commands in a sandbox. None has a timeout of its own, since the test has one. */
import { CommandExitError, type CommandResult, type CommandStartOpts, type Sandbox } from "e2b";

type Options = Omit<CommandStartOpts, "background" | "retainOutput">;

/** The result of a command, whether or not it exited with 0. */
export async function resultOf(command: Promise<CommandResult>): Promise<CommandResult> {
  try {
    return await command;
  } catch (error) {
    if (!(error instanceof CommandExitError)) throw error;
    return { exitCode: error.exitCode, error: error.error, stdout: error.stdout, stderr: error.stderr };
  }
}

export function attempt(sandbox: Sandbox, command: string, options: Options = {}): Promise<CommandResult> {
  return resultOf(sandbox.commands.run(command, { timeoutMs: 0, ...options }));
}

/** The trimmed output of a command that must succeed. */
export async function sh(sandbox: Sandbox, command: string, options: Options = {}): Promise<string> {
  const { exitCode, error, stdout, stderr } = await attempt(sandbox, command, options);
  if (exitCode !== 0) throw new Error(`${command}\nended with "${error}":\n${stderr}`);
  return stdout.trim();
}

export function background(sandbox: Sandbox, command: string, options: Options = {}) {
  return sandbox.commands.run(command, { timeoutMs: 0, ...options, background: true });
}

/** A command that runs this Python program. */
export function python(program: string): string {
  return `python3 - <<'PYTHON'\n${program}\nPYTHON`;
}

/** A command that waits for a file, so that a test decides when the rest of a script runs. */
export function waitFor(path: string): string {
  return `until [ -e ${path} ]; do sleep 0.05; done`;
}

/** How many live processes have exactly this command line. */
export async function countProcesses(sandbox: Sandbox, commandLine: string): Promise<number> {
  const lines = (await sh(sandbox, "ps -e -ww -o args=")).split("\n");
  return lines.filter((line) => line.trim() === commandLine).length;
}

/** Whether something answers HTTP on the sandbox's own loopback address. */
export async function serves(sandbox: Sandbox, port: number): Promise<boolean> {
  return (await attempt(sandbox, `curl -s -o /dev/null http://127.0.0.1:${port}/`)).exitCode === 0;
}

/** The error that a promise rejects with. */
export async function failureOf(promise: Promise<unknown>): Promise<any> {
  const succeeded = Symbol();
  const outcome = await promise.then(
    () => succeeded,
    (error: unknown) => error,
  );
  if (outcome === succeeded) throw new Error("Expected a failure, but the call succeeded.");
  return outcome;
}
