/** The database's tables. Times are Unix milliseconds. */
import type { Generated } from "kysely";

export interface Tables {
  teams: { id: string; name: string; created_at: number; allows_public_previews: Generated<number> };
  /** Each team's encryption key, under the master key. */
  team_keys: { team_id: string; sealed: string };
  secrets: {
    id: string;
    team_id: string;
    name: string;
    version: number;
    sealed_value: string;
    /** JSON: the hosts, methods and paths. */
    scope: string;
    /** JSON. */
    metadata: string;
    created_at: number;
    updated_at: number;
  };
  /** `policy` is JSON. */
  policies: { team_id: string; name: string; policy: string };
  api_keys: { id: string; team_id: string; sha256: string; created_at: number };
  sandboxes: {
    id: string;
    team_id: string;
    state: string;
    template: string;
    image_id: string;
    lane: string;
    cpu_count: number;
    memory_mib: number;
    disk_mib: number;
    access_token: string;
    /** JSON. */
    metadata: string;
    /** JSON: the user, folder and environment that commands start with. Emptied when the sandbox ends. */
    defaults: string;
    /** JSON. Header rules and the proxy are sealed, and dropped when the sandbox ends. */
    network: string;
    idempotency_key: string | null;
    request_sha256: string | null;
    started_at: number;
    /** When it is due to end or, once it has, when it did. */
    end_at: number;
    end_reason: string | null;
  };
  events: {
    id: Generated<number>;
    team_id: string;
    sandbox_id: string | null;
    type: string;
    at: number;
    /** JSON. */
    data: string;
    /** Chains the event to its team's last. Null until it has been sealed. */
    hash: string | null;
  };
}
