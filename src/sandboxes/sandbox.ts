import type { Loss } from "../host/host.ts";
import type { Resources } from "../lanes/lane.ts";
import type { Network } from "./network.ts";

export type State = "running" | "ended";

export type EndReason = Loss | "killed" | "timeout" | "abandoned" | "lost";

/** What commands and file calls start with when they name nothing else. */
export interface Defaults {
  user: string;
  workdir: string;
  /** The image's. */
  imageEnv: Record<string, string>;
  /** The creator's. */
  env: Record<string, string>;
}

export interface Sandbox {
  id: string;
  teamId: string;
  state: State;
  template: string;
  imageId: string;
  lane: string;
  resources: Resources;
  /** Opens the sandbox's commands and files. It never enters the sandbox. */
  accessToken: string;
  metadata: Record<string, string>;
  defaults: Defaults;
  network: Network;
  startedAt: number;
  /** When it is due to end or, once it has, when it did. */
  endAt: number;
  endReason?: EndReason | undefined;
}

/** Each completes "It ended at noon because …". */
export const END_REASONS: Record<EndReason, string> = {
  killed: "it was killed",
  timeout: "its timeout ran out. Create it with a longer timeout, or call setTimeout while it runs",
  abandoned: "the client that was creating it went away",
  crashed: "its first process was killed from outside, perhaps because the host ran out of memory",
  protocol_error: "its agent sent the host something invalid",
  host_disk_full: "the host's disk was nearly full and this sandbox was using the most of it",
  lost: "it was no longer running when the server came back, as after a reboot of the host",
};

export function environmentOf({ id, template, defaults }: Sandbox): Record<string, string> {
  return { ...defaults.env, E2B_SANDBOX: "true", E2B_SANDBOX_ID: id, E2B_TEMPLATE_ID: template };
}
