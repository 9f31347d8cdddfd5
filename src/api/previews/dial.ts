/** Opens the connection that one request to an app travels on. */
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "node:tls";
import { hasCode } from "../../errors.ts";
import type { Guest } from "../../guest/guest.ts";
import type { Sandbox } from "../../sandboxes/sandbox.ts";
import type { Services } from "../services.ts";

/** Behind an HTTP/2 proxy, one page may ask for more modules at once than a sandbox takes connections. */
const ROOM_WAIT_MS = 3000;
const ROOM_POLL_MS = 50;

export async function dial(
  { sandboxes }: Services,
  sandbox: Sandbox,
  port: number,
  signal: AbortSignal,
): Promise<Duplex> {
  const socket = await dialWhenRoom(sandboxes.guest(sandbox), port, signal);
  if (!sandbox.network.httpsPorts?.includes(port)) return socket;
  // No one but the sandbox can be at the other end, so its certificate has nothing to prove.
  return connect({ socket, servername: "localhost", rejectUnauthorized: false, ALPNProtocols: ["http/1.1"] })
    .on("error", () => undefined)
    .once("close", () => socket.destroy());
}

async function dialWhenRoom({ network }: Guest, port: number, signal: AbortSignal): Promise<Duplex> {
  for (let waitedMs = 0; ; waitedMs += ROOM_POLL_MS) {
    try {
      return await network.dial(port, signal);
    } catch (error) {
      if (!hasCode(error, "limit_reached") || waitedMs >= ROOM_WAIT_MS) throw error;
      await sleep(ROOM_POLL_MS, undefined, { signal });
    }
  }
}
