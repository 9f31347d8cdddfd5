/** The file through which the server tells a local user's CLI where it listens and which key to use. */
import { chownSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { hasCode } from "./errors.ts";
import type { Home } from "./home.ts";

export interface Connection {
  version: 1;
  /** Such as `http://127.0.0.1:4280`. The file outlives the server, so ask `GET /health` before relying on it. */
  url: string;
  /** The value for `E2B_DOMAIN`. */
  domain: string;
  apiKey: string;
  /** Sent as a bearer token to the `/control` routes. */
  controlToken: string;
  pid: number;
}

/** The connection that was left for this user, if any. */
export function readConnection(home: Home, uid: number): Connection | undefined {
  try {
    return JSON.parse(readFileSync(join(home.clients, `${uid}.json`), "utf8")) as Connection;
  } catch (error) {
    if (hasCode(error, "ENOENT")) return undefined;
    throw error;
  }
}

export function writeConnection(home: Home, uid: number, connection: Connection): void {
  const path = join(home.clients, `${uid}.json`);
  const draft = `${path}.${process.pid}`;
  rmSync(draft, { force: true });
  writeFileSync(draft, JSON.stringify(connection), { mode: 0o600, flag: "wx", flush: true });
  chownSync(draft, uid, -1);
  renameSync(draft, path);
}
