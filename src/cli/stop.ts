/** `glovebox stop`. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "../connection.ts";
import { GloveboxError } from "../errors.ts";
import type { Home } from "../home.ts";
import { control, ensureServer, findServer, isAlive, launch, ownConnection } from "./local-server.ts";
import { note, printJson } from "./terminal.ts";

const STOP_WITHIN_MS = 600_000;
const POLL_MS = 25;

export async function stop(
  home: Home,
  { kill = false, json }: { kill?: boolean; json?: boolean },
): Promise<void> {
  const hasServed = process.platform === "linux" && existsSync(join(home.clients, "0.json"));
  if (!ownConnection(home) && hasServed) await launch(home, ["join"]);
  // Sandboxes outlive their server, and only a server can find them again.
  const server = kill && hasServed ? await ensureServer(home) : await findServer(home);
  if (!server) {
    if (json) return printJson({ stopped: false });
    note(`No server runs for ${home.root}.`);
    return;
  }

  const { sandboxes } = await control<{ sandboxes: number }>(server, "GET", "status");
  await stopServer(home, server, kill);
  if (json) return printJson({ stopped: true, pid: server.pid, sandboxes, killed: kill });
  const fate = kill
    ? `Sandboxes stored or killed: ${sandboxes}. Paused and persistent ones keep their files.`
    : `Sandboxes paused or still running: ${sandboxes}. "glovebox stop --kill" ends their processes.`;
  note(`The server has stopped.${sandboxes > 0 ? ` ${fate}` : ""}`);
}

/** Resolves once it has gone. */
export async function stopServer(home: Home, server: Connection, killSandboxes: boolean): Promise<void> {
  await control(server, "POST", "stop", { killSandboxes });
  const deadline = performance.now() + STOP_WITHIN_MS;
  while (isAlive(server.pid)) {
    if (performance.now() > deadline) {
      throw new GloveboxError(
        "deadline_exceeded",
        `The server (pid ${server.pid}) is still stopping. Look in ${home.log}.`,
      );
    }
    await sleep(POLL_MS);
  }
}
