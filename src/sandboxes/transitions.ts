/** The state machine. Every change to a sandbox is one of these, and each is recorded as its event. */
import type { EventType } from "../ledger/ledger.ts";
import type { State } from "./sandbox.ts";

export const TRANSITIONS = {
  create: { from: [], to: "running", event: "sandbox.created" },
  setTimeout: { from: ["running"], to: "running", event: "sandbox.timeout_set" },
  resize: { from: ["running"], to: "running", event: "sandbox.resized" },
  setEgress: { from: ["running"], to: "running", event: "sandbox.network_set" },
  setPreviews: { from: ["running"], to: "running", event: "sandbox.previews_set" },
  addLink: { from: ["running"], to: "running", event: "sandbox.link_added" },
  revokeLink: { from: ["running"], to: "running", event: "sandbox.link_revoked" },
  end: { from: ["running"], to: "ended", event: "sandbox.ended" },
} satisfies Record<string, { from: State[]; to: State; event: EventType }>;

export type Transition = keyof typeof TRANSITIONS;

export function allows(state: State, transition: Transition): boolean {
  return (TRANSITIONS[transition].from as State[]).includes(state);
}
