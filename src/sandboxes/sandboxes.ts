/**
 * The sandboxes' lifecycle.
 * Changes to one sandbox take turns, and show only once they are on disk. Ending waits for no turn and
 * shows at once: a change that it overtakes finds the sandbox gone, and the database ignores it.
 */

import type { Logger } from "pino";
import { GloveboxError } from "../errors.ts";
import type { Guest } from "../guest/guest.ts";
import type { Host, Sample } from "../host/host.ts";
import type { Templates } from "../images/image.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { Turns } from "../turns.ts";
import { newAccessToken } from "./access-token.ts";
import type { Charters } from "./charters.ts";
import { findLane, fitResources, place, type WantedResources, type Wish } from "./placement.ts";
import { type Egress, holdsCredentials, type Network, type Previews, recordableEgress } from "./network.ts";
import type { Idempotency, Records } from "./records.ts";
import { END_REASONS, type EndReason, type Sandbox } from "./sandbox.ts";
import { allows, type Transition, TRANSITIONS } from "./transitions.ts";

export interface CreateRequest extends Wish {
  timeoutMs: number;
  metadata: Record<string, string>;
  env: Record<string, string>;
  network: Network;
}

export interface Parts {
  host: Host;
  templates: Templates;
  records: Records;
  charters: Charters;
  ledger: Ledger;
  log: Logger;
}

interface Change {
  fields: Partial<Sandbox>;
  /** What the ledger records. Absent means the fields. */
  event?: object;
}

/** Timers overflow at 24 days, and do not follow a clock that is set. */
const MAX_TIMER_MS = 60_000;

export class Sandboxes {
  readonly #parts: Parts;
  /** Oldest first. */
  readonly #live = new Map<string, Sandbox>();
  readonly #expiries = new Map<string, NodeJS.Timeout>();
  readonly #turns = new Turns<string>();
  readonly #underWay = new Set<Promise<unknown>>();
  #isClosing = false;

  constructor(parts: Parts) {
    this.#parts = parts;
    parts.charters.onChange((teamId) => {
      for (const sandbox of this.#live.values()) if (sandbox.teamId === teamId) this.#applyCharter(sandbox);
    });
  }

  /** Takes back what the last server left running. */
  async recover(): Promise<void> {
    const { host, records, ledger } = this.#parts;
    const sandboxes = await records.notEnded();
    const usedBytes = await Promise.all(sandboxes.map(({ id }) => ledger.networkBytesOf(id)));
    for (const sandbox of sandboxes) {
      // A lane that cannot open cannot see its sandboxes either, and must not give them up for lost.
      findLane(host, sandbox.lane);
      this.#live.set(sandbox.id, sandbox);
    }
    const running = await host.adopt(sandboxes, (id, loss) => this.#endUnasked(id, loss));
    for (const [index, sandbox] of sandboxes.entries()) {
      if (sandbox.endAt <= Date.now()) this.#endUnasked(sandbox.id, "timeout");
      else if (running.has(sandbox.id) && this.#live.has(sandbox.id)) this.#open(sandbox, usedBytes[index]!);
      else this.#endUnasked(sandbox.id, "lost");
    }
  }

  /** If `signal` is aborted, no one could learn the id, so the sandbox is ended. */
  create(teamId: string, request: CreateRequest, signal: AbortSignal): Promise<Sandbox> {
    return this.#track(async () => {
      const sandbox = await this.#create(teamId, request, undefined, signal);
      if (signal.aborted) await this.end(sandbox.id, "abandoned");
      return sandbox;
    });
  }

  /** A repeat of `key` gets the first call's sandbox, and waits for it if need be. */
  createOnce(teamId: string, request: CreateRequest, { key, requestSha256 }: Idempotency): Promise<Sandbox> {
    return this.#track(() =>
      this.#turns.take(`${teamId}/${key}`, async () => {
        const first = await this.#parts.records.findByIdempotencyKey(teamId, key);
        if (!first) return this.#create(teamId, request, { key, requestSha256 });
        if (first.requestSha256 === requestSha256) return first.sandbox;
        throw new GloveboxError(
          "idempotency_request_mismatch",
          "This idempotency key was first used with other parameters. Use a new key for a new request.",
        );
      }),
    );
  }

  /** Whatever its team. */
  findRunning(id: string): Sandbox | undefined {
    return this.#live.get(id);
  }

  /** Whatever its team, and ended ones too. */
  async findAny(id: string): Promise<Sandbox | undefined> {
    return this.#live.get(id) ?? this.#parts.records.find(id);
  }

  /** Whatever their team. */
  running(): Sandbox[] {
    return [...this.#live.values()];
  }

  /** Fails with `sandbox_not_found`, and says why if the sandbox is this team's and has ended. */
  async get(teamId: string, id: string): Promise<Sandbox> {
    const sandbox = await this.findAny(id);
    if (sandbox?.teamId !== teamId) throw notFound();
    if (!this.#live.has(id)) throw notFound(sandbox);
    return sandbox;
  }

  guest(sandbox: Sandbox): Guest {
    return this.#parts.host.guest(sandbox.id);
  }

  samples(sandbox: Sandbox): Promise<Sample[]> {
    return this.#parts.host.samples(sandbox.id);
  }

  /** Counts from now. */
  setTimeout(sandbox: Sandbox, timeoutMs: number, { mayShorten }: { mayShorten: boolean }): Promise<Sandbox> {
    return this.#change(sandbox, "setTimeout", ({ endAt: current }) => {
      const endAt = Date.now() + timeoutMs;
      return mayShorten || endAt > current ? { fields: { endAt } } : undefined;
    });
  }

  resize(sandbox: Sandbox, wanted: Omit<WantedResources, "diskMiB">): Promise<Sandbox> {
    const { host } = this.#parts;
    return this.#change(sandbox, "resize", async (current) => {
      const resources = fitResources(findLane(host, current.lane), current.resources, wanted);
      await host.resize(current.id, resources);
      return { fields: { resources } };
    });
  }

  /** Resolves once the gate has cut the connections that are no longer allowed. */
  setEgress(sandbox: Sandbox, changes: Egress): Promise<Sandbox> {
    return this.#change(sandbox, "setEgress", async (current) => {
      const network = { ...current.network, ...changes };
      await this.#checkEgress(current.teamId, network);
      return { fields: { network }, event: recordableEgress(network) };
    });
  }

  changePreviews(
    sandbox: Sandbox,
    transition: "setPreviews" | "addLink" | "revokeLink",
    decide: (current: Sandbox) => { previews: Previews; event: object },
  ): Promise<Sandbox> {
    return this.#change(sandbox, transition, (current) => {
      const { previews, event } = decide(current);
      return { fields: { network: { ...current.network, ...previews } }, event };
    });
  }

  countWithPolicy(teamId: string, name: string): number {
    const has = ({ policy, templatePolicies }: Egress): boolean =>
      policy === name || !!templatePolicies?.includes(name);
    return this.running().filter((sandbox) => sandbox.teamId === teamId && has(sandbox.network)).length;
  }

  /** Does nothing if the sandbox has ended already. */
  async end(id: string, reason: EndReason): Promise<void> {
    const { host, records } = this.#parts;
    const sandbox = this.#live.get(id);
    if (!sandbox || !allows(sandbox.state, "end")) return;
    this.#live.delete(id);
    clearTimeout(this.#expiries.get(id));
    this.#expiries.delete(id);
    const endAt = reason === "timeout" ? sandbox.endAt : Date.now();
    const ended: Sandbox = { ...sandbox, state: TRANSITIONS.end.to, endAt, endReason: reason };
    // The sandbox dies even if the database cannot be written. Its last connections are recorded before its end.
    await Promise.all([host.destroy(id), records.update(ended, "end", { reason })]);
  }

  /** Finishes what is under way. Sandboxes keep running unless `kill` is set. */
  async close({ kill }: { kill: boolean }): Promise<void> {
    this.#isClosing = true;
    await Promise.allSettled(this.#underWay);
    if (kill) await Promise.allSettled(this.running().map(({ id }) => this.end(id, "killed")));
    for (const timer of this.#expiries.values()) clearTimeout(timer);
  }

  async #create(
    teamId: string,
    request: CreateRequest,
    idempotency?: Idempotency,
    signal?: AbortSignal,
  ): Promise<Sandbox> {
    const { host, templates, records, charters } = this.#parts;
    const { template, placement } = await place(host, templates, request);
    const { image, lane, resources } = placement;
    const { env, secretIds } = charters.grantSecrets(teamId, request.env);
    const network = {
      ...request.network,
      secretIds,
      templatePolicies: charters.policiesOfTemplate(teamId, template),
    };
    await this.#checkEgress(teamId, network);
    const id = await host.start(placement, signal);
    const startedAt = Date.now();
    const sandbox: Sandbox = {
      id,
      teamId,
      state: TRANSITIONS.create.to,
      template,
      imageId: image.id,
      lane,
      resources,
      accessToken: newAccessToken(id),
      metadata: request.metadata,
      defaults: {
        user: image.user,
        workdir: image.workdir ?? "~",
        imageEnv: { ...host.environment(), ...image.env },
        env,
      },
      network,
      startedAt,
      endAt: startedAt + request.timeoutMs,
    };
    const written = records.insert(sandbox, idempotency);
    // No one knows the id yet, but a loss that the host reports meanwhile must find the sandbox.
    const open = async (): Promise<void> => this.#open(sandbox, 0);
    await Promise.all([written, open()]).catch((error: unknown) => {
      this.#endUnasked(id, "abandoned");
      throw error;
    });
    return sandbox;
  }

  async #checkEgress(teamId: string, egress: Egress): Promise<void> {
    const { charters, host, records } = this.#parts;
    charters.check(teamId, egress);
    if (egress.egressProxy || egress.dnsServers) await host.checkCharter(charters.charterOf(teamId, egress));
    if (holdsCredentials(egress)) await records.prepareToSeal(teamId);
  }

  /** `decide` gives nothing to leave the sandbox as it is. */
  #change(
    { teamId, id }: Sandbox,
    transition: Transition,
    decide: (current: Sandbox) => Change | undefined | Promise<Change>,
  ): Promise<Sandbox> {
    return this.#track(() =>
      this.#turns.take(id, async () => {
        const current = await this.get(teamId, id);
        const change = await decide(current);
        if (!change) return current;
        const changed: Sandbox = { ...current, ...change.fields, state: TRANSITIONS[transition].to };
        if (this.#live.has(id))
          await this.#parts.records.update(changed, transition, change.event ?? change.fields);
        if (!this.#live.has(id)) throw notFound(await this.findAny(id));
        this.#publish(changed);
        if (transition === "setEgress") this.#applyCharter(changed);
        return changed;
      }),
    );
  }

  /** Makes a sandbox known, and lets it onto the network. */
  #open(sandbox: Sandbox, usedBytes: number): void {
    const { host, charters, ledger } = this.#parts;
    const { id, teamId, network } = sandbox;
    this.#publish(sandbox);
    host.openGate(id, charters.charterOf(teamId, network), {
      usedBytes,
      report: (event) => ledger.note({ teamId, sandboxId: id, ...event }),
    });
  }

  #applyCharter({ id, teamId, network }: Sandbox): void {
    this.#parts.host.setCharter(id, this.#parts.charters.charterOf(teamId, network));
  }

  #publish(sandbox: Sandbox): void {
    this.#live.set(sandbox.id, sandbox);
    this.#scheduleExpiry(sandbox);
    // This fails only if the channel is lost, which the host reports.
    this.guest(sandbox)
      .setLifetime(sandbox.endAt - Date.now())
      .catch(() => undefined);
  }

  #scheduleExpiry(sandbox: Sandbox): void {
    const expire = (): void =>
      Date.now() >= sandbox.endAt ? this.#endUnasked(sandbox.id, "timeout") : this.#scheduleExpiry(sandbox);
    clearTimeout(this.#expiries.get(sandbox.id));
    this.#expiries.set(
      sandbox.id,
      setTimeout(expire, Math.min(MAX_TIMER_MS, Math.max(1, sandbox.endAt - Date.now()))),
    );
  }

  #endUnasked(id: string, reason: EndReason): void {
    this.end(id, reason).catch((error: unknown) =>
      this.#parts.log.error({ sandbox: id, reason, err: error }, "could not end a sandbox cleanly"),
    );
  }

  async #track<T>(action: () => Promise<T>): Promise<T> {
    if (this.#isClosing)
      throw new GloveboxError("sandbox_capacity_unavailable", "The server is stopping. Try again.");
    const work = action();
    this.#underWay.add(work);
    return work.finally(() => this.#underWay.delete(work));
  }
}

/** Pass a sandbox only to a caller who has the right to know about it. The SDKs match the first sentence. */
export function notFound(sandbox?: Sandbox): GloveboxError {
  if (!sandbox?.endReason) return new GloveboxError("sandbox_not_found", "The sandbox was not found");
  const { endReason } = sandbox;
  const endedAt = new Date(sandbox.endAt).toISOString();
  const message = `The sandbox was not found: it ended at ${endedAt} because ${END_REASONS[endReason]}.`;
  return new GloveboxError("sandbox_not_found", message, { details: { endReason, endedAt } });
}
