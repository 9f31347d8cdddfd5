/** The API's bodies: the SDK's declarations, and of the rest the parts that the console reads. */
import type * as wire from "../../src/sdk/wire.ts";

export type { Capabilities, Lane, Pool, PreviewLink, Usage } from "../../src/sdk/wire.ts";

export type Role = "read-only" | "member" | "admin" | "operator";

export interface Session {
  token: string;
  teamID: string;
  keyID: string;
  keyName?: string;
  role: Role;
  previewScheme: string;
}

export interface Team {
  teamID: string;
  name: string;
  status: string;
  createdAt: string;
  recordOutput: boolean;
  sandboxes?: number;
}

export interface Sandbox extends Omit<wire.ListedSandbox, "state"> {
  state: "running" | "paused" | "ended";
  endReason?: string;
  /** Completes "It ended because …". */
  because?: string;
}

/** An ended sandbox has none of the details. */
export type SandboxDetail = Sandbox & Partial<Omit<wire.SandboxDetail, keyof Sandbox>>;

export interface Metric {
  timestampUnix: number;
  cpuUsedPct: number;
  memUsed: number;
  memTotal: number;
}

export interface LedgerEvent extends wire.AuditEvent {
  data: EventData;
}

/** Each type has a few of these. */
export interface EventData {
  pid?: number;
  user?: string;
  argv?: string[];
  terminal?: boolean;
  exitCode?: number;
  signal?: number;
  timedOut?: boolean;
  durationMs?: number;
  host?: string;
  address?: string;
  port?: number;
  verdict?: "allowed" | "refused" | "failed" | "cut";
  rule?: string;
  source?: string;
  isByAddress?: boolean;
  sentBytes?: number;
  receivedBytes?: number;
  path?: string;
  to?: string;
  error?: string;
  [other: string]: unknown;
}

export type BuildStatus = "waiting" | "building" | "ready" | "error";

export interface Template {
  templateID: string;
  buildStatus: BuildStatus;
  tags: string[];
  public: boolean;
  cpuCount: number;
  memoryMB: number;
  sizeBytes: number;
  spawnCount: number;
  updatedAt: string;
}
