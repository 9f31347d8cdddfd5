/** `glovebox exec` and `glovebox shell`. */
import { Writable } from "node:stream";
import { RefusedError } from "../../client/http.ts";
import type { SandboxClient } from "../../client/sandbox.ts";
import { invalid } from "../../errors.ts";
import type { Home } from "../../home.ts";
import { attach, isInteractive, pidOf, whenTimedOut } from "../attach.ts";
import { whenInterrupted } from "../interruption.ts";
import { type VariableOptions, variablesOf } from "./creation.ts";
import type { TeamOptions } from "../team-client.ts";
import { printJson, printLines } from "../terminal.ts";
import { enter, keepAlive } from "./enter.ts";

const MAX_KEPT_BYTES = 16 * 2 ** 20;

export interface ShellOptions extends TeamOptions, VariableOptions {
  user?: string;
  cwd?: string;
}

export interface ExecOptions extends ShellOptions {
  interactive?: boolean;
  tty?: boolean;
  detach?: boolean;
  /** Seconds. */
  timeout?: number;
}

/** Keeps the start of what it is given. */
class Kept extends Writable {
  readonly #chunks: Buffer[] = [];
  #size = 0;

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    if (this.#size < MAX_KEPT_BYTES) this.#chunks.push(chunk.subarray(0, MAX_KEPT_BYTES - this.#size));
    this.#size += chunk.length;
    done();
  }

  get text(): string {
    return Buffer.concat(this.#chunks).toString();
  }

  get isCut(): boolean {
    return this.#size > MAX_KEPT_BYTES;
  }
}

/** Resolves with the exit status. */
export async function exec(
  home: Home,
  reference: string,
  words: string[],
  options: ExecOptions,
): Promise<number> {
  const argv = words[0] === "--" ? words.slice(1) : words;
  if (argv.length === 0) throw invalid(`Give a command, as in "glovebox exec ${reference} ls".`);
  if (words[0] !== "--" && argv[0]!.startsWith("-"))
    throw invalid(`Flags go before the sandbox, as in "glovebox exec ${argv[0]} ${reference} COMMAND".`);
  const { user, cwd, timeout, json, tty = false, interactive = false } = options;
  const command = { argv, user, cwd, env: await variablesOf(options) };
  const sandbox = await enter(home, reference, options);

  if (options.detach) {
    const timeoutMs = timeout && Math.ceil(timeout * 1000);
    const started = await pidOf(sandbox.start({ ...command, stdin: false, timeoutMs }), argv[0]);
    if ("status" in started) return started.status;
    await (json ? printJson({ sandboxID: sandbox.id, pid: started.pid }) : printLines([String(started.pid)]));
    return 0;
  }

  if (tty && interactive) await keepAlive(sandbox);
  const output = json ? { stdout: new Kept(), stderr: new Kept() } : undefined;
  const cutOff = Promise.race([whenInterrupted(), whenTimedOut(timeout)]);
  const exitCode = await attach(sandbox, { ...command, tty, stdin: interactive, output }, cutOff);
  if (output) {
    const { stdout, stderr } = output;
    await printJson({
      exitCode,
      stdout: stdout.text,
      stderr: stderr.text,
      truncated: stdout.isCut || stderr.isCut,
    });
  }
  return exitCode;
}

/** Resolves with the exit status. */
export async function shell(home: Home, reference: string, options: ShellOptions): Promise<number> {
  const { user, cwd } = options;
  const env = await variablesOf(options);
  const sandbox = await enter(home, reference, options);
  const [program] = await Promise.all([shellIn(sandbox), keepAlive(sandbox)]);
  return attach(sandbox, { argv: [program, "-l"], user, cwd, env, tty: isInteractive() }, whenInterrupted());
}

async function shellIn(sandbox: SandboxClient): Promise<string> {
  try {
    await sandbox.stat("/bin/bash");
    return "/bin/bash";
  } catch (error) {
    if (!(error instanceof RefusedError)) throw error;
    return "sh";
  }
}
