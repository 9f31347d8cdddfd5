/** The file through which the server tells a local user's CLI where it listens and which key to use. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { writeFileAtomically } from "./atomic-file.ts";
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
  writeFileAtomically(join(home.clients, `${uid}.json`), JSON.stringify(connection), uid);
}
