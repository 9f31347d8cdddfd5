/** One authenticated request to a sandbox. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Guest } from "../../guest/guest.ts";
import type { Sandbox } from "../../sandboxes/sandbox.ts";
import type { Services } from "../services.ts";

export interface Call {
  request: IncomingMessage;
  response: ServerResponse;
  query: URLSearchParams;
  services: Services;
  sandbox: Sandbox;
  guest: Guest;
  user: string;
  /** Aborted when the client goes away. */
  signal: AbortSignal;
}

export type Handler = (call: Call) => Promise<void> | void;

/** Only an empty path means the working folder. Other relative paths start at the user's home. */
export function pathOrWorkdir({ sandbox }: Call, path: string | null | undefined): string {
  return path || sandbox.defaults.workdir;
}
