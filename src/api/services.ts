/** What the API is given to work with. */
import type { Logger } from "pino";
import type { Host } from "../host/host.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Sandboxes } from "../sandboxes/sandboxes.ts";
import type { Teams } from "../teams/teams.ts";

export interface Services {
  sandboxes: Sandboxes;
  teams: Teams;
  ledger: Ledger;
  host: Host;
  log: Logger;
  /** Under which `<port>-<id>` names a sandbox's port. */
  domain: string;
  /** Opens the `/control` routes. */
  controlToken: string;
  stop(options: { killSandboxes: boolean }): void;
}
