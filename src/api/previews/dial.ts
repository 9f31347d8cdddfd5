/** Opens the connection that one request to an app travels on. */
import type { Duplex } from "node:stream";
import { connect } from "node:tls";
import type { Sandbox } from "../../sandboxes/sandbox.ts";
import type { Services } from "../services.ts";

/** Behind an HTTP/2 proxy, one page may ask for more modules at once than a sandbox takes connections. */
const ROOM_WAIT_MS = 3000;

export async function dial(
  { sandboxes }: Services,
  sandbox: Sandbox,
  port: number,
  signal: AbortSignal,
): Promise<Duplex> {
  const socket = await sandboxes.guest(sandbox).network.dial(port, signal, ROOM_WAIT_MS);
  if (!sandbox.network.httpsPorts?.includes(port)) return socket;
  // No one but the sandbox can be at the other end, so its certificate has nothing to prove.
  return connect({ socket, servername: "localhost", rejectUnauthorized: false, ALPNProtocols: ["http/1.1"] })
    .on("error", () => undefined)
    .once("close", () => socket.destroy());
}
