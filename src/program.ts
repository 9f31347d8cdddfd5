/** Runs the host's tools, such as apt, tar and du. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { GloveboxError } from "./errors.ts";

const LINES_IN_ERROR = 12;

export interface ProgramOptions {
  env?: NodeJS.ProcessEnv;
  /** An open file to read as standard input. */
  stdin?: number;
  cwd?: string;
  onLine?: ((line: string) => void) | undefined;
  /** Kills the tool. The call fails only once it has gone. */
  signal?: AbortSignal | undefined;
}

/** Resolves with the lines of standard output. A failure quotes the last lines of both streams. */
export async function runProgram(argv: string[], options: ProgramOptions = {}): Promise<string[]> {
  options.signal?.throwIfAborted();
  // The parent-death signal ends the tool even when this process is killed outright.
  const child = spawn("setpriv", ["--pdeathsig", "KILL", "--", ...argv], {
    env: options.env,
    cwd: options.cwd,
    stdio: [options.stdin ?? "ignore", "pipe", "pipe"],
  });
  const output: string[] = [];
  const recent: string[] = [];
  for (const stream of [child.stdout, child.stderr]) {
    if (!stream) continue;
    createInterface({ input: stream }).on("line", (line) => {
      if (stream === child.stdout) output.push(line);
      if (recent.push(line) > LINES_IN_ERROR) recent.shift();
      options.onLine?.(line);
    });
  }
  const kill = (): void => void child.kill("SIGKILL");
  options.signal?.addEventListener("abort", kill);
  const [code, signal] = await once(child, "close").finally(() =>
    options.signal?.removeEventListener("abort", kill),
  );
  if (code === 0) return output;
  options.signal?.throwIfAborted();
  const quoted = withoutPasswords(recent.join("\n"));
  throw new GloveboxError("misconfigured", quoted || `${argv[0]} ended with ${signal ?? `status ${code}`}.`);
}

export function withoutPasswords(text: string): string {
  return text.replaceAll(/\/\/[^\s/]+@/g, "//");
}
