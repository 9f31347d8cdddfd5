/** `glovebox mcp`. Only the protocol may go to stdout, and no failure to find a server may end the process. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { ApiClient } from "../client/api.ts";
import { GloveboxError } from "../errors.ts";
import { parseRule } from "../gate/rule.ts";
import type { Home } from "../home.ts";
import type { Bounds } from "../mcp/bounds.ts";
import { serveOnStdio } from "../mcp/stdio.ts";
import { LAUNCHER } from "./checkout.ts";
import { whenInterrupted } from "./interruption.ts";
import { findServer } from "./local-server.ts";
import { findRemote, withKey } from "./target.ts";
import { note } from "./terminal.ts";

const QUOTED_LINES = 12;

export interface McpOptions extends Omit<Bounds, "secrets"> {
  network: boolean;
  secret?: Record<string, string>;
}

interface Start {
  done: Promise<void>;
  /** The last that it has printed. */
  lines: string[];
}

export async function mcp(home: Home, options: McpOptions): Promise<void> {
  const bounds = boundsOf(options);
  if (process.stdin.isTTY)
    note("Waiting for an MCP client on stdin. Put this command in your client's settings.");
  let start: Start | undefined;
  const connect = async (report: (status: () => string) => void): Promise<ApiClient> => {
    // Not `findTarget`, which exits if the server does not start.
    const running = findRemote() ?? (await findServer(home));
    if (running) return withKey(running);
    const { done, lines } = (start ??= startServer(home, options.lane));
    report(() => lines.at(-1) ?? "");
    await done.finally(() => (start = undefined));
    const started = await findServer(home);
    if (started) return withKey(started);
    throw new GloveboxError(
      "misconfigured",
      `The Glovebox server could not be started:\n${lines.join("\n")}\n\nPass this on to the user, and try again once ` +
        "it is mended. To use a server that runs elsewhere, they can give this one GLOVEBOX_URL and GLOVEBOX_API_KEY.",
    );
  };
  await serveOnStdio({ bounds, connect }, whenInterrupted(), ({ message }) => note(message));
}

function boundsOf(options: McpOptions): Bounds | undefined {
  const { template, lane, gpu, cpu, memory, disk, env, policy, secret: secrets } = options;
  const allow = options.network ? options.allow : [];
  // The server would never see a malformed rule that an agent has narrowed, such as "*.7" to "192.0.2.7".
  for (const rule of allow ?? []) parseRule(rule);
  const bounds = { template, lane, gpu, cpu, memory, disk, env, allow, policy, secrets };
  return Object.values(bounds).some((value) => value !== undefined) ? bounds : undefined;
}

/** It has no terminal, so that sudo cannot ask for a password over the client's screen. */
function startServer(home: Home, lane: string | undefined): Start {
  const launcher = spawn(
    process.execPath,
    ["--", LAUNCHER, "start", ...(lane ? [`--for-lane=${lane}`] : [])],
    {
      env: { ...process.env, GLOVEBOX_HOME: home.root },
      stdio: ["ignore", 2, "pipe"],
      detached: true,
      windowsHide: true,
    },
  );
  const lines: string[] = [];
  createInterface({ input: launcher.stderr! }).on("line", (line) => {
    console.error(line);
    if (lines.push(line) > QUOTED_LINES) lines.shift();
  });
  return { lines, done: once(launcher, "close").then(() => {}) };
}
