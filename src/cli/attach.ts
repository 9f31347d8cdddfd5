/** Runs a command in a sandbox with this process's input and output, through pipes or a terminal. */
import { spawnSync } from "node:child_process";
import type { Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { RefusedError } from "../client/http.ts";
import type { NewProcess, ProcessEvent, SandboxClient, TerminalSize } from "../client/sandbox.ts";
import { GloveboxError, hasCode } from "../errors.ts";
import { EXIT, signalStatus } from "./exit.ts";
import { RESTORE_TERMINAL } from "./screen-filter.ts";
import { note } from "./terminal.ts";

const CANNOT_START: (string | number)[] = ["invalid_argument", "permission_denied", "unauthenticated"];
const START_GRACE_MS = 10_000;
const END_OF_INPUT = Buffer.from("\u0004");
/** Leaves the other screen, and stops the reports of the mouse and of pastes, as an editor would have on its way out. */
const UNDO_FULL_SCREEN = `\x1b7\x1b[?1047l\x1b8\x1b[?1l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l${RESTORE_TERMINAL}\r\n`;

type Output = Record<"stdout" | "stderr", Writable>;

export interface Attachment extends Pick<NewProcess, "argv" | "cwd" | "env" | "user" | "stdin"> {
  tty: boolean;
  /** In place of this process's. */
  output?: Output;
}

export function isInteractive(): boolean {
  return process.stdin.isTTY && process.stdout.isTTY;
}

export function whenTimedOut(seconds: number | undefined): Promise<number> {
  return new Promise((resolve) => {
    if (seconds !== undefined) setTimeout(() => resolve(EXIT.timedOut), seconds * 1000).unref();
  });
}

/**
 * Resolves with the exit status, and leaves stdin and the terminal as they were. If `cutOff` resolves first,
 * the command is killed and that is the status.
 */
export async function attach(
  sandbox: SandboxClient,
  { tty, env, output = process, ...command }: Attachment,
  cutOff: Promise<number>,
): Promise<number> {
  const done = new AbortController();
  let isMidScreen = false;
  const leave = (): void => {
    done.abort();
    if (isMidScreen) process.stdout.write(UNDO_FULL_SCREEN);
    isMidScreen = false;
  };
  const events = sandbox.start({
    ...command,
    env: { ...(tty && { TERM: "xterm-256color" }), ...env },
    terminal: tty ? terminalSize() : undefined,
    signal: done.signal,
  });
  try {
    // A command that is cut off while it starts must still be killed, which takes its pid.
    const givenUp = cutOff.then((status) => sleep(START_GRACE_MS, { status }, { ref: false }));
    const first = await Promise.race([pidOf(events, command.argv[0]), givenUp]);
    if ("status" in first) return first.status;
    isMidScreen = tty && process.stdout.isTTY;
    const ended = await Promise.race([
      forwardOutput(events, first.pid, output),
      forwardInput(sandbox, first.pid, { tty, stdin: command.stdin }, done.signal),
      cutOff.then((status) => ({ status, isRunning: true })),
    ]);
    isMidScreen &&= ended.isRunning || ended.status === signalStatus("SIGKILL");
    leave();
    if (!ended.isRunning) return ended.status;
    if (ended.status === EXIT.timedOut)
      note("The command was still running at its --timeout, and is killed.");
    // Its sandbox may have gone.
    await sandbox.killProcess(first.pid).catch(() => {});
    return ended.status;
  } finally {
    leave();
  }
}

/** Or the exit status, once it has said why the command did not start. */
export async function pidOf(
  events: AsyncGenerator<ProcessEvent>,
  program: string | undefined,
): Promise<{ pid: number } | { status: number }> {
  try {
    const first = await events.next();
    if (!first.done && first.value.start) return first.value.start;
  } catch (error) {
    if (!(error instanceof RefusedError) || !CANNOT_START.includes(error.reason)) throw error;
    note(error.message);
    // The protocol gives a missing program the same code as a missing working folder.
    const isMissing = error.message.startsWith(`Cannot start "${program}": there is no such program`);
    return { status: isMissing ? EXIT.commandNotFound : EXIT.cannotExecute };
  }
  throw lostCommand();
}

async function forwardOutput(
  events: AsyncIterable<ProcessEvent>,
  pid: number,
  { stdout, stderr }: Output,
): Promise<{ status: number; isRunning: boolean }> {
  // A failed write is handled where it is awaited.
  for (const stream of [stdout, stderr]) stream.on("error", () => {});
  try {
    for await (const { data, end } of events) {
      const output = data?.stdout ?? data?.pty;
      if (output) await write(stdout, output);
      if (data?.stderr) await write(stderr, data.stderr);
      if (end)
        return { status: end.signal ? signalStatus(end.signal) : (end.exitCode ?? 0), isRunning: false };
    }
  } catch (error) {
    // The reader has had enough, as with `| head`.
    if (hasCode(error, "EPIPE")) return { status: signalStatus("SIGPIPE"), isRunning: true };
    if (!hasCode(error, "ECONNRESET")) throw error;
  }
  throw lostCommand(` If the sandbox runs on, so does the command, as pid ${pid}.`);
}

function write(stream: Writable, base64: string): Promise<void> {
  return new Promise((resolve, reject) => {
    stream.write(Buffer.from(base64, "base64"), (error) => (error ? reject(error) : resolve()));
  });
}

/** Never resolves: the output's stream tells how the command ended. */
function forwardInput(
  sandbox: SandboxClient,
  pid: number,
  { tty, stdin: hasInput = true }: Pick<Attachment, "tty" | "stdin">,
  until: AbortSignal,
): Promise<never> {
  const { stdin, stdout } = process;
  const isRaw = tty && hasInput && stdin.isTTY;
  return new Promise((_resolve, reject) => {
    const fail = (error: unknown): void => {
      // The command closed its input or ended, or the sandbox is gone.
      if (!(error instanceof RefusedError || hasCode(error, "ECONNRESET", "ECONNREFUSED"))) reject(error);
    };
    let sent = Promise.resolve();
    const onData = (chunk: Buffer): void => {
      stdin.pause();
      sent = sandbox.sendInput(pid, tty ? "pty" : "stdin", chunk).then(() => {
        if (!until.aborted) stdin.resume();
      }, fail);
    };
    const onEnd = (): void =>
      void sent
        .then(() => (tty ? sandbox.sendInput(pid, "pty", END_OF_INPUT) : sandbox.closeStdin(pid)))
        .catch(fail);
    let resized = Promise.resolve();
    // In turn, so that the last size is the one that stays.
    const onResize = (): void =>
      void (resized = resized.then(() => sandbox.resize(pid, terminalSize())).catch(fail));

    if (isRaw) makeRaw();
    if (tty) stdout.on("resize", onResize);
    if (hasInput) stdin.on("data", onData).on("end", onEnd).on("error", onEnd).resume();
    until.addEventListener("abort", () => {
      stdin.off("data", onData).off("end", onEnd).pause();
      stdout.off("resize", onResize);
      if (isRaw) stdin.setRawMode(false);
    });
  });
}

/** Node's raw mode still adds a carriage return to each line feed, which editors use to move straight down. */
function makeRaw(): void {
  process.stdin.setRawMode(true);
  if (process.platform !== "win32" && process.stdout.isTTY)
    spawnSync("stty", ["-opost"], { stdio: ["inherit", "ignore", "ignore"] });
}

function terminalSize(): TerminalSize {
  return { cols: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
}

function lostCommand(more = ""): GloveboxError {
  return new GloveboxError(
    "internal",
    `The sandbox was killed or paused, or the server stopped, before the command ended.${more}`,
  );
}
