/** Runs an image's start command in a sandbox that has just booted, and waits until it is ready. */
import { setTimeout as sleep } from "node:timers/promises";
import { GloveboxError } from "../errors.ts";
import type { Command } from "../guest/commands.ts";
import type { Guest } from "../guest/guest.ts";
import { type Start, TOOLBOX } from "../images/image.ts";

export const MAX_READY_MS = 10 * 60_000;
const START_LOG = "/var/log/glovebox-start.log";

const [FIRST_RETRY_MS, MAX_RETRY_MS] = [10, 500];

type Environment = Record<string, string>;

export interface Patience {
  timeoutMs: number;
  signal: AbortSignal;
}

/** The agent starts the command again whenever it fails. */
export async function startUp(
  guest: Guest,
  start: Start,
  env: Environment,
  patience: Patience,
): Promise<void> {
  if (start.command)
    await guest.commands.supervise(shellCommand(start.command, start, env), START_LOG, patience.signal);
  await untilReady(guest, start, env, patience);
}

export async function untilReady(
  guest: Guest,
  start: Start,
  env: Environment,
  { timeoutMs, signal }: Patience,
): Promise<void> {
  if (!start.ready) return;
  // The SDKs' ready checks need programs that many images lack.
  const check = shellCommand(`PATH=$PATH:${TOOLBOX}/ready\n${start.ready}`, start, env);
  const giveUpAt = performance.now() + timeoutMs;
  for (
    let retryMs = FIRST_RETRY_MS;
    performance.now() < giveUpAt;
    retryMs = Math.min(MAX_RETRY_MS, 1.25 * retryMs)
  ) {
    const timeout = { ms: Math.ceil(giveUpAt - performance.now()) + 1, sparesChildren: false };
    const { events } = await guest.commands.start({ ...check, timeout }, { wholeCharacters: false, signal });
    for await (const event of events) if (event.type === "exit" && event.code === 0) return;
    await sleep(retryMs, undefined, { signal });
  }
  throw new GloveboxError(
    "deadline_exceeded",
    `The template's ready check did not succeed within ${timeoutMs / 1000} s: ${start.ready}. ` +
      "A start command has no network until a sandbox has been handed out, so fetch what it needs in a build step.",
  );
}

export function shellCommand(script: string, { user, cwd = "~" }: Start, env: Environment): Command {
  const config = { cmd: "/bin/bash", args: ["-l", "-c", script] };
  const description = JSON.stringify({ config, tag: "template:start" });
  return { argv: [config.cmd, ...config.args], env, user, cwd, stdin: false, description };
}
