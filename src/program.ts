/** Runs the host's tools, such as apt, tar and du. */
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { GloveboxError, messageOf } from "./errors.ts";

const LINES_IN_ERROR = 12;
const MAX_COMPLAINT_LENGTH = 1000;
/** Even when this process is killed outright. */
const DIES_WITH_US = ["--pdeathsig", "KILL", "--"];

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
  const child = spawn("setpriv", [...DIES_WITH_US, ...argv], {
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

export interface Started {
  child: ChildProcessWithoutNullStreams;
  /** The first line of its complaint, or nothing once it has ended well. */
  failure: Promise<string | undefined>;
}

/** For a tool whose input or output streams. The caller kills it. */
export function startProgram(argv: string[], cwd?: string): Started {
  const child = spawn("setpriv", [...DIES_WITH_US, ...argv], { cwd, env: { PATH: process.env.PATH } });
  let complaint = "";
  child.stdin.on("error", () => {});
  child.stderr.on("data", (bytes: Buffer) => {
    complaint = (complaint + bytes.toString()).slice(0, MAX_COMPLAINT_LENGTH);
  });
  const failure = once(child, "close").then(
    ([status]) => (status === 0 ? undefined : complaint.split("\n")[0] || "it was ended"),
    messageOf,
  );
  return { child, failure };
}

export function withoutPasswords(text: string): string {
  return text.replaceAll(/\/\/[^\s/]+@/g, "//");
}
