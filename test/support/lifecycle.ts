/** What the tests of pauses, wakes and services share. */
import type { Sandbox } from "e2b";
import { until } from "./deadlines.ts";
import { type Reply, send } from "./http.ts";
import type { TestServer } from "./server.ts";
import { sh } from "./shell.ts";

export const PERSISTENT = { "glovebox.persistent": "true" };
export const FILES_ONLY = { mode: "filesystem" } as const;
export const WAKES = { lifecycle: { onTimeout: "pause", autoResume: true } } as const;

/** Answers every request on port 3000 with "hello", and costs far less than Python's. */
export const WEB_SERVER = String.raw`printf 'HTTP/1.0 200 OK\r\n\r\nhello' > /tmp/page; exec socat TCP-LISTEN:3000,fork,reuseaddr,backlog=64 SYSTEM:'grep -qx .; cat /tmp/page'`;

type Identified = Pick<Sandbox, "sandboxId">;

/** "running", "frozen" or "stored", or else why it ended. */
export async function conditionOf(
  server: TestServer,
  { sandboxId }: Identified,
  apiKey = server.connection.apiKey,
): Promise<string> {
  const headers = { "X-API-Key": apiKey };
  const { state, pauseMode, endReason } = (await server.api("GET", `/sandboxes/${sandboxId}`, { headers }))
    .body;
  return state === "paused" ? (pauseMode === "full" ? "frozen" : "stored") : (state ?? endReason);
}

export async function becomes(
  server: TestServer,
  sandbox: Identified,
  condition: string,
  apiKey?: string,
): Promise<void> {
  await until(
    `the sandbox to be ${condition}`,
    async () => (await conditionOf(server, sandbox, apiKey)) === condition,
  );
}

/** The data of its events of one type. */
export async function eventsOf(server: TestServer, { sandboxId }: Identified, type: string): Promise<any[]> {
  const { body } = await server.api("GET", `/sandboxes/${sandboxId}/events`);
  return body.filter((event: any) => event.type === type).map((event: any) => event.data);
}

export function bootIdOf(sandbox: Sandbox): Promise<string> {
  return sh(sandbox, "cat /proc/sys/kernel/random/boot_id");
}

/** A request to its port 3000. */
export function visit(server: TestServer, { sandboxId }: Identified, headers = {}): Promise<Reply> {
  const target = { "E2b-Sandbox-Id": sandboxId, "E2b-Sandbox-Port": "3000" };
  return send("GET", `${server.url}/`, { headers: { ...target, ...headers } });
}
