/** `glovebox start`, as root: a detached `serve` that writes to the data folder's log. */
import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, createReadStream, fstatSync, openSync } from "node:fs";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { type Connection, readConnection, writeConnection } from "../connection.ts";
import { GloveboxError } from "../errors.ts";
import { type Home, invokingUid } from "../home.ts";
import { CLI } from "./checkout.ts";
import { EXIT } from "./exit.ts";
import { findServer } from "./local-server.ts";
import { recallFlags } from "./settings/remembered.ts";
import { type Startup, settle } from "./settings/startup.ts";
import type { Flags } from "./settings/table.ts";
import { checkFlags } from "./settings/values.ts";
import { kitsNeededBy } from "./setup-kits.ts";
import { setUpToServe } from "./setup.ts";
import { note, printJson } from "./terminal.ts";

const START_WITHIN_MS = 120_000;
const POLL_MS = 25;
const RETRY_MS = 500;

export async function start(
  home: Home,
  { forLane, json, ...flags }: Flags & { forLane?: string; json?: boolean },
): Promise<void> {
  const hasFlags = Object.keys(flags).length > 0;
  const running = await findServer(home);
  if (running && hasFlags) {
    throw new GloveboxError(
      "already_exists",
      `A server already runs at ${running.url}, with its own settings. Run "glovebox stop" first; its sandboxes keep running.`,
    );
  }
  const { url, pid } =
    running ??
    (await startDetached(
      home,
      await settle(home, hasFlags ? checkFlags(flags) : recallFlags(home)),
      forLane,
    ));
  shareConnection(home);
  if (json) await printJson({ url, pid, started: !running });
  else note(`The server runs at ${url}. "glovebox stop" stops it.`);
}

/** Whoever can run sudo could read root's file anyway. */
export function shareConnection(home: Home): void {
  const connection = readConnection(home, 0);
  if (connection && invokingUid() !== 0) writeConnection(home, invokingUid(), connection);
}

async function startDetached(home: Home, startup: Startup, forLane?: string): Promise<Connection> {
  await setUpToServe(home, kitsNeededBy(home, startup.options, forLane));
  const log = openSync(home.log, "a", 0o600);
  try {
    const logStart = fstatSync(log).size;
    const deadline = performance.now() + START_WITHIN_MS;
    let server = spawnServer(home, startup, log);
    while (performance.now() < deadline) {
      const lostTheRace = server.exitCode === EXIT.alreadyServing;
      const hasEnded = server.exitCode !== null || server.signalCode !== null;
      await sleep(lostTheRace ? RETRY_MS : POLL_MS);
      const connection = await findServer(home);
      if (connection) {
        // Left alone, a slow loser could take over the folder after the winner is stopped.
        if (connection.pid !== server.pid) server.kill("SIGKILL");
        return connection;
      }
      // The server that holds the folder may be on its way down rather than up.
      if (lostTheRace) server = spawnServer(home, startup, log);
      else if (hasEnded) break;
    }
    server.kill();
    const output = await text(createReadStream(home.log, { start: logStart }));
    const lastLines = output.trim().split("\n").slice(-10).join("\n");
    throw new GloveboxError("misconfigured", `The server did not start. From ${home.log}:\n${lastLines}`);
  } finally {
    closeSync(log);
  }
}

/** The settings go through a pipe, because any user can read a command line and they may hold a password. */
function spawnServer(home: Home, startup: Startup, log: number): ChildProcess {
  const server = spawn(process.execPath, [CLI, "serve", "--handed-over"], {
    cwd: "/",
    env: { ...process.env, GLOVEBOX_HOME: home.root },
    detached: true,
    stdio: ["pipe", log, log],
  });
  // A server that ends before reading has said why in the log.
  server.stdin?.on("error", () => {}).end(JSON.stringify(startup));
  return server;
}
