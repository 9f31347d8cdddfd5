import { GloveboxError } from "../errors.ts";
import type { Condition, Loss } from "../host/host.ts";
import type { GpuLease } from "../lanes/gpus.ts";
import type { Resources } from "../lanes/lane.ts";
import { layersOf, type Stack } from "../layers/stack.ts";
import type { Author } from "../ledger/events.ts";
import type { Reservation } from "../usage/shape.ts";
import type { VolumeMount } from "../volumes/volumes.ts";
import type { Network } from "./network.ts";

export type WantedResources = { [Name in keyof Resources]?: number | undefined };

export type State = Condition | "ended";

export type EndReason =
  | Loss
  | "killed"
  | "timeout"
  | "idle"
  | "abandoned"
  | "lost"
  | "team_deleted"
  | "team_stopped"
  | "gpu_idle"
  | "host_stopped";

/** The end of a persistent sandbox. Clients' date types can hold it in any time zone. */
export const NEVER = Date.UTC(2999, 0);

/** What commands and file calls start with when they name nothing else. */
export interface Defaults {
  user: string;
  workdir: string;
  /** The image's. */
  imageEnv: Record<string, string>;
  /** What tells it of its lane. */
  laneEnv?: Record<string, string>;
  /** The creator's. */
  env: Record<string, string>;
}

export interface Lifecycle {
  /** What it becomes when its time runs out, or it has been idle for too long. */
  onTimeout: "ended" | "frozen" | "stored";
  /** Whether a request resumes it. */
  wakes: boolean;
  /** It has no time limit, and its disk outlives a crash of the host. */
  isPersistent: boolean;
  /** The one that it was created with. */
  timeoutMs: number;
  idleTimeoutMs?: number | undefined;
}

export interface Service {
  name: string;
  /** For `bash -l -c`. */
  command: string;
  user?: string | undefined;
  cwd?: string | undefined;
  env?: Record<string, string> | undefined;
}

/** The last capture of a sandbox's disk. It holds no layer, so the next can build on it only while they all last. */
export interface Mark {
  captureId: string;
  changes: string[];
}

export interface Sandbox {
  id: string;
  teamId: string;
  /** No other of the team's sandboxes has it until this one ends. */
  name?: string | undefined;
  state: State;
  template: string;
  /** The snapshot that it was created from, as its creator named it. */
  snapshot?: string | undefined;
  /** What it is a copy of: a snapshot and the sandbox that this was taken of or, for a fork, only a sandbox. */
  parent?: { sandboxId?: string | undefined; snapshotId?: string | undefined } | undefined;
  /** Whether it began with the memory of a snapshot or of the sandbox that it is a fork of. */
  beganWithMemory?: boolean | undefined;
  stack: Stack;
  /** The number of its disk, which each rollback replaces. */
  disk: number;
  mark?: Mark | undefined;
  /** In a cluster, and only while it is paused. */
  spare?: Spare | undefined;
  /** It was paused only to be moved, and is to run on until then. */
  resumesUntil?: number | undefined;
  /** It was lost with its host, and can restart from a snapshot until then. */
  restartsUntil?: number | undefined;
  /** The one that its creator named. It stays there. */
  region?: string | undefined;
  lane: string;
  resources: Resources;
  reservation?: Reservation | undefined;
  gpus?: GpuLease | undefined;
  /** Present while it may be promoted. The resources are those that its creator named. */
  promotion?: { resources: WantedResources } | undefined;
  /** The tokens that open its commands, files and ports are derived from this. None enters the sandbox. */
  accessToken: string;
  /** Its connections are recorded under this key. */
  createdBy: Author;
  /** The keys that have been given a token. */
  holders: string[];
  metadata: Record<string, string>;
  defaults: Defaults;
  network: Network;
  lifecycle: Lifecycle;
  services: Service[];
  volumes: VolumeMount[];
  startedAt: number;
  /** When it last began to run. */
  runningSince: number;
  /** When its time runs out or, once it has paused or ended, when it did. */
  endAt: number;
  endReason?: EndReason | undefined;
}

/** A copy of a sandbox's memory. Only its own lane, with the same resources, can go on from it. */
export interface SeedMemory {
  layer: string;
  /** What it is restored on, if it holds the files that its source wrote. Otherwise that is the seed's stack. */
  stack?: Stack | undefined;
}

/** A copy in the blob store, with which any host can take a sandbox over. */
export interface Spare {
  /** Where the sandbox was when it left its host. */
  region?: string | undefined;
  stack: Stack;
  memory?: SeedMemory | undefined;
}

/** All that a snapshot or a fork passes on to a new sandbox. */
export interface Seed extends Pick<Sandbox, "template" | "stack" | "network" | "services"> {
  lane?: string | undefined;
  resources?: Resources | undefined;
  env: Record<string, string>;
  memory?: SeedMemory | undefined;
}

export function layersOfSeed({ stack, memory }: Spare): string[] {
  if (!memory) return layersOf(stack);
  return [...new Set([...layersOf(stack), ...layersOf(memory.stack ?? stack), memory.layer])];
}

/** Links stay behind, since they were handed out for one sandbox. */
export function seedOf(
  { template, lane, resources, defaults, network, services }: Sandbox,
  stack: Stack,
): Seed {
  return {
    template,
    stack,
    lane,
    resources,
    env: defaults.env,
    network: { ...network, links: undefined },
    services,
  };
}

/** Whether it is stored, and not ended, when its processes are lost. */
export function keepsFiles({ state, lifecycle }: Sandbox): boolean {
  return state !== "running" || lifecycle.onTimeout !== "ended";
}

/** Each completes "It ended at noon because …". */
const END_REASONS: Record<EndReason, string> = {
  killed: "it was killed",
  timeout: "its timeout ran out. Create it with a longer timeout, or call setTimeout while it runs",
  idle: "it was idle for longer than its idle timeout",
  abandoned: "the client that was creating it went away",
  crashed: "its first process was killed from outside, perhaps because the host ran out of memory",
  runtime_killed: "its virtual machine or runtime was killed from outside, or crashed",
  out_of_memory: "it ran out of memory. Give it more with glovebox.memoryMB",
  halted: "it was shut down from inside, or its kernel crashed",
  protocol_error: "its agent sent the host something invalid",
  host_disk_full: "the host's disk was nearly full and this sandbox was using the most of it",
  team_deleted: "its team was deleted",
  team_stopped: "its team was revoked or out of budget, and its lane cannot pause",
  gpu_idle: "its GPUs went unused for longer than the server allows",
  lost: "its host stopped answering, or it was no longer running when the server came back, as after a reboot",
  host_stopped: "its host was taken out of service, and its lane cannot move a sandbox",
};

export function environmentOf({ id, template, defaults }: Sandbox): Record<string, string> {
  return {
    ...defaults.env,
    ...defaults.laneEnv,
    E2B_SANDBOX: "true",
    E2B_SANDBOX_ID: id,
    E2B_TEMPLATE_ID: template,
  };
}

/** Pass a sandbox only to a caller who has the right to know about it. The SDKs match the first words. */
export function notFound(sandbox?: Sandbox): GloveboxError {
  if (sandbox?.state === "frozen" || sandbox?.state === "stored") {
    const message = "The sandbox was not found running: it is paused. Connect to it to resume it.";
    return new GloveboxError("sandbox_not_found", message, { details: { state: "paused" } });
  }
  if (!sandbox?.endReason) return new GloveboxError("sandbox_not_found", "The sandbox was not found");
  const { endReason } = sandbox;
  const endedAt = new Date(sandbox.endAt).toISOString();
  const message = `The sandbox was not found: it ended at ${endedAt} because ${END_REASONS[endReason]}.`;
  return new GloveboxError("sandbox_not_found", message, { details: { endReason, endedAt } });
}

export type Placed = Pick<Sandbox, "teamId" | "lane">;
