/** The database's tables. Times are Unix milliseconds. */
import type { Generated } from "kysely";

/** Seconds times vCPUs, GPUs or GiB, apart from the first two and the last two. */
export const USAGE_COLUMNS = [
  "sandboxes",
  "seconds",
  "vcpu_reserved",
  "vcpu_used",
  "vcpu_billed",
  "memory_reserved",
  "memory_used",
  "memory_billed",
  "gpu_reserved",
  "gpu_used",
  "storage_reserved",
  "storage_used",
  "egress_bytes",
  "ingress_bytes",
] as const;

export interface Tables {
  teams: {
    id: string;
    name: string;
    created_at: number;
    allows_public_previews: Generated<number>;
    default_lane: string | null;
    minimum_boundary: string | null;
    status: Generated<string>;
    /** JSON. */
    quotas: Generated<string>;
    records_output: Generated<number>;
  };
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
  api_keys: {
    id: string;
    team_id: string;
    sha256: string;
    name: string;
    role: string;
    /** The key's last characters, for people to tell it by. */
    ending: string | null;
    created_at: number;
    expires_at: number | null;
    revoked_at: number | null;
  };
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
    /** JSON: the user, folder and environment that commands start with. The creator's variables go when the sandbox ends. */
    defaults: string;
    /** JSON. Header rules and the proxy are sealed, and dropped when the sandbox ends. */
    network: string;
    idempotency_key: string | null;
    request_sha256: string | null;
    started_at: number;
    /** When it is due to end or, once it has, when it did. */
    end_at: number;
    end_reason: string | null;
    name: string | null;
    /** JSON: its lifecycle, services, volumes, layers and disk. */
    setup: string;
    /** What the connections carried whose events have been removed for their age. */
    forgotten_network_bytes: Generated<number>;
  };
  /** `archived_in` names the blob store that has all of the layer's chunks, if one does. */
  layers: { id: string; team_id: string; bytes: number; entries: number; archived_in: string | null };
  /** A row is written before its chunk, so that no chunk is stored without a trace. */
  chunks: { layer_id: string; position: number; team_id: string; id: string; stored_bytes: number };
  snapshots: {
    id: string;
    team_id: string;
    /** With its tag. Several may share one, and the newest has it. */
    name: string | null;
    sandbox_id: string | null;
    /** JSON: the image and the layers. */
    stack: string;
    /** JSON, sealed: the settings that its sandboxes start with. */
    sealed_seed: string;
    created_at: number;
  };
  volumes: {
    id: string;
    team_id: string;
    name: string;
    token: string;
    /** A volume has either a size or a bucket. */
    size_mib: number | null;
    sealed_bucket: string | null;
    created_at: number;
  };
  templates: {
    team_id: string;
    name: string;
    is_public: number;
    lane: string | null;
    gpu: string | null;
    created_at: number;
  };
  builds: {
    id: string;
    team_id: string;
    template: string;
    /** JSON, like the next three. A build that has finished has either an image or a failure. */
    resources: string;
    image: string | null;
    failure: string | null;
    log: string;
    created_at: number;
    finished_at: number | null;
  };
  tags: { team_id: string; template: string; name: string; build_id: string; created_at: number };
  /** `team_id` is empty for a built-in template, and `lane` for the lane that its creates get unasked. `sizing` is JSON. */
  pools: { team_id: string; template: string; lane: string; sizing: string };
  /** `layers` and `data` are JSON. Any row may go at any time. */
  cache: { team_id: string; key: string; layers: string; data: string; used_at: number };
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
    /** A key's id, or `operator`. Null for what the server did by itself. */
    actor: string | null;
  };
  /** The times of each 1,024 events. A clock can be set back, so ids do not quite follow times. */
  event_spans: { block: number; first_at: number; last_at: number };
  /** The signed ends of a team's chain: `head` after its newest event, and `base` before its oldest. */
  checkpoints: { team_id: string; kind: string; count: number; hash: string; at: number; signature: string };
  /** `after_event` is the last event that it has been sent, or did not want. */
  webhooks: { id: string; team_id: string; sealed_settings: string; after_event: number; created_at: number };
  /** Commands whose end is not on record yet. `progress` is JSON. */
  open_commands: { sandbox_id: string; pid: number; progress: string };
  /** A row is written before its file. */
  recordings: { sandbox_id: string; team_id: string; bytes: number; updated_at: number };
  /** How far each sandbox, and each team's storage, has been metered. `reading` is JSON. */
  meters: { id: string; reading: string };
  /** Sums for each UTC day. All usage is there under the empty label, and again under each of its metadata keys. */
  usage: {
    label: string;
    month: string;
    value: string;
    team_id: string;
    template: string;
    day: string;
    state: string;
  } & Record<(typeof USAGE_COLUMNS)[number], number>;
}

/** A table comes after those that it refers to. */
export const PRIMARY_KEYS: { [Table in keyof Tables]: (keyof Tables[Table] & string)[] } = {
  teams: ["id"],
  team_keys: ["team_id"],
  secrets: ["id"],
  policies: ["team_id", "name"],
  api_keys: ["id"],
  sandboxes: ["id"],
  layers: ["id"],
  chunks: ["layer_id", "position"],
  snapshots: ["id"],
  volumes: ["id"],
  templates: ["team_id", "name"],
  builds: ["id"],
  tags: ["team_id", "template", "name"],
  pools: ["team_id", "template", "lane"],
  cache: ["team_id", "key"],
  events: ["id"],
  event_spans: ["block"],
  checkpoints: ["team_id", "kind"],
  webhooks: ["id"],
  open_commands: ["sandbox_id", "pid"],
  recordings: ["sandbox_id"],
  meters: ["id"],
  usage: ["label", "month", "value", "team_id", "template", "day", "state"],
};
