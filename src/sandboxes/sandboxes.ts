/** The sandboxes' lifecycle: finding them, changing them, ending them, and taking them back after a restart. */
import { hasCode, invalid } from "../errors.ts";
import { ChannelClosedError } from "../guest/channel.ts";
import type { Guest } from "../guest/guest.ts";
import type { Condition, Loss } from "../host/host.ts";
import { isEphemeral } from "../lanes/lane.ts";
import type { Author } from "../ledger/events.ts";
import { isGone } from "../teams/teams.ts";
import { findLane, knownLane } from "../templates/lane-choice.ts";
import type { Reservation } from "../usage/shape.ts";
import { checkCanResize } from "./abilities.ts";
import { accountForAbsence, accountForChange } from "./accounts.ts";
import { Copies } from "./copies.ts";
import { Creation } from "./creation.ts";
import { type Deadline, Deadlines } from "./deadlines.ts";
import { GpuWatch } from "./gpu-watch.ts";
import { checkLifetime, endWithinQuota } from "./lifetime.ts";
import { Loans } from "./loans.ts";
import { Moves } from "./moves.ts";
import { type Egress, type Previews, recordableEgress } from "./network.ts";
import { checkEgress, openUp, reserveCpu, tellLifetime } from "./opening.ts";
import type { Context, Parts } from "./parts.ts";
import { Pauses } from "./pauses.ts";
import { fitReservation, fitResources } from "./placement.ts";
import { Promotion } from "./promotion.ts";
import { type Change, Roster } from "./roster.ts";
import { type EndReason, keepsFiles, NEVER, type Sandbox, type WantedResources } from "./sandbox.ts";
import { Supervision } from "./supervision.ts";
import { checkAllowed, type Transition } from "./transitions.ts";

/** How long past its timeout a sandbox may take over a copy or a pause. A guest's kernel can drag either out. */
const OVERTIME_MS = 300_000;

export class Sandboxes {
  readonly creation: Creation;
  readonly pauses: Pauses;
  readonly copies: Copies;
  readonly moves: Moves;
  readonly promotion: Promotion;
  readonly supervision: Supervision;
  readonly deadlines: Deadlines;
  readonly loans: Loans;
  readonly #context: Context;
  readonly #roster: Roster;
  readonly #gpuWatch: GpuWatch;
  /** A deadline is reported again and again until it has been met. */
  readonly #enforcing = new Set<string>();

  constructor(parts: Parts) {
    const roster = (this.#roster = new Roster(parts));
    const context = (this.#context = {
      ...parts,
      roster,
      end: (id, reason, by) => this.end(id, reason, by),
    } satisfies Context);
    this.supervision = new Supervision(context);
    this.pauses = new Pauses(context, this.supervision);
    this.creation = new Creation(context, this.pauses, this.supervision);
    this.copies = new Copies(context, this.creation);
    this.moves = new Moves(context, this.pauses, this.copies);
    this.promotion = new Promotion(context, this.pauses);
    this.loans = new Loans(context, (sandbox) => this.#applyCharter(sandbox));
    this.#gpuWatch = new GpuWatch(parts.host, (id) => this.#inBackground(id, this.end(id, "gpu_idle")));
    this.deadlines = new Deadlines(parts.host, (id, deadline) =>
      this.#inBackground(id, this.#enforce(id, deadline)),
    );
    roster.on("change", (sandbox) => {
      accountForChange(context, sandbox);
      this.deadlines.follow(sandbox);
      this.#gpuWatch.follow(sandbox);
      if (sandbox.state === "running") tellLifetime(context, sandbox);
      this.#holdToQuotas(sandbox);
    });
    parts.admission.on("standing", (teamId) => {
      for (const sandbox of roster.all()) if (sandbox.teamId === teamId) this.#holdToQuotas(sandbox);
    });
    parts.charters.onChange((teamId) => {
      for (const sandbox of roster.all()) if (sandbox.teamId === teamId) this.#applyCharter(sandbox);
    });
  }

  /** Takes back what the last server left. */
  async recover(): Promise<void> {
    const { host, records, ledger, volumes, commandLog } = this.#context;
    const sandboxes = await records.notEnded();
    // A lane that cannot open cannot see its sandboxes either, and must not give them up for lost. Paused ones can wait.
    for (const { lane, state } of sandboxes) if (state === "running") findLane(host, lane);
    const usedBytes = await Promise.all(
      sandboxes.map(async ({ id, state }) => (state === "running" ? ledger.networkBytesOf(id) : 0)),
    );
    let losses: [string, Loss][] | undefined = [];
    const found = await host.adopt(
      sandboxes.map((sandbox) => ({
        ...sandbox,
        condition: sandbox.state as Condition,
        mounts: volumes.mountsOf(sandbox.volumes),
      })),
      (id, loss) => (losses ? losses.push([id, loss]) : this.#inBackground(id, this.#survive(id, loss))),
      (id) => {
        const sandbox = this.find(id);
        return sandbox !== undefined && keepsFiles(sandbox);
      },
    );
    const haveProcesses = new Set(sandboxes.filter(({ state }) => state !== "stored").map(({ id }) => id));
    await commandLog.load((id) => haveProcesses.has(id));
    for (const sandbox of sandboxes) accountForAbsence(this.#context, sandbox, found.get(sandbox.id));
    for (const sandbox of sandboxes) this.#roster.publish(sandbox);
    const settled = sandboxes.map((sandbox, index) =>
      knownLane(host, sandbox.lane).available
        ? this.#takeBack(sandbox, found.get(sandbox.id), usedBytes[index]!)
        : Promise.resolve(),
    );
    for (const [id, loss] of losses) this.#inBackground(id, this.#survive(id, loss));
    losses = undefined;
    await Promise.all(settled);
    this.pauses.demoteOldest();
  }

  /** Whether none is being made or changed. */
  get isQuiet(): boolean {
    return this.#roster.isQuiet;
  }

  /** Running or paused, whatever its team. */
  find(id: string): Sandbox | undefined {
    return this.#roster.find(id);
  }

  findNamed(teamId: string, name: string): Sandbox | undefined {
    return this.#roster.findNamed(teamId, name);
  }

  /** Whatever its team, and ended ones too. */
  async findAny(id: string): Promise<Sandbox | undefined> {
    await this.#context.host.lossOf(id);
    return this.#roster.findAny(id);
  }

  /** Running or paused, whatever their team. */
  all(): Sandbox[] {
    return this.#roster.all();
  }

  /** The same for one team, or all. In a cluster it has those of every host, and `all` only this one's. */
  async everywhere(teamId: string | undefined): Promise<Sandbox[]> {
    if (this.#context.isRemote) return this.#context.records.live({ teamId });
    return this.all().filter((each) => (teamId ?? each.teamId) === each.teamId);
  }

  /** In any letter case. Several teams may each have one. */
  async named(teamId: string | undefined, typed: string): Promise<Sandbox[]> {
    const name = typed.toLowerCase();
    if (this.#context.isRemote) return this.#context.records.live({ teamId, name });
    return (await this.everywhere(teamId)).filter((each) => each.name === name);
  }

  /** Those whose id starts so. */
  async beginning(teamId: string | undefined, idPrefix: string): Promise<Sandbox[]> {
    if (this.#context.isRemote) return this.#context.records.live({ teamId, idPrefix });
    return (await this.everywhere(teamId)).filter(({ id }) => id.startsWith(idPrefix));
  }

  async count(): Promise<number> {
    return this.#context.isRemote ? this.#context.records.countLive() : this.all().length;
  }

  /** By id or name. Fails with `sandbox_not_found`, and says why if the sandbox is this team's and has ended. */
  get(teamId: string, reference: string): Promise<Sandbox> {
    return this.#roster.get(teamId, reference);
  }

  getEvenIfEnded(teamId: string, reference: string): Promise<Sandbox> {
    return this.#roster.getEvenIfEnded(teamId, reference);
  }

  guest(sandbox: Sandbox): Guest {
    return this.#context.host.guest(sandbox.id);
  }

  /** Must come before a key is given a token, since a signed URL names no key and each holder's is tried. */
  async share(sandbox: Sandbox, by: string): Promise<void> {
    if (sandbox.state === "ended" || sandbox.holders.includes(by) || this.#context.isRemote) return;
    const { roster, passes } = this.#context;
    await roster.inTurn(sandbox, by, async (current) => {
      if (current.holders.includes(by)) return;
      const holders = [...current.holders.filter((holder) => !passes.hasEnded(current.teamId, holder)), by];
      await roster.commit(current, "share", { fields: { holders }, event: {} });
    });
  }

  /** Counts from now. */
  setTimeout(sandbox: Sandbox, by: string, timeoutMs: number): Promise<Sandbox> {
    return this.#change(sandbox, by, "setTimeout", ({ lifecycle, runningSince, ...placed }) => {
      if (lifecycle.isPersistent)
        throw invalid("The sandbox is persistent, so it has no timeout. Pause or kill it.");
      const endAt = Date.now() + timeoutMs;
      checkLifetime(this.#context, placed, endAt - runningSince);
      return { fields: { endAt } };
    });
  }

  resize(
    sandbox: Sandbox,
    by: string,
    wanted: Omit<WantedResources, "diskMiB">,
    requested: Reservation,
  ): Promise<Sandbox> {
    const context = this.#context;
    const { host, roster, admission } = context;
    const apply = async ({ id, resources, reservation }: Sandbox): Promise<void> => {
      await host.resize(id, resources);
      await reserveCpu(context, { id, reservation });
    };
    return roster.inTurn(sandbox, by, async (current) => {
      checkAllowed(current.state, "resize");
      checkCanResize(context, current);
      const lane = findLane(host, current.lane);
      const resources = fitResources(lane, current.resources, wanted);
      const reservation = fitReservation(lane, resources, {
        cpuCount: requested.cpuCount ?? current.reservation?.cpuCount,
        memoryMiB: requested.memoryMiB ?? current.reservation?.memoryMiB,
      });
      const fields = { resources, reservation };
      return admission.during(current.teamId, current.id, { state: "running", ...fields }, async () => {
        try {
          await apply({ ...current, ...fields });
          return await roster.commit(current, "resize", { fields });
        } catch (error) {
          await apply(current).catch(() => undefined);
          throw error;
        }
      });
    });
  }

  /** Resolves once the gate has cut the connections that are no longer allowed. */
  setEgress(sandbox: Sandbox, by: string, changes: Egress | ((current: Egress) => Egress)): Promise<Sandbox> {
    return this.#change(sandbox, by, "setEgress", async (current) => {
      const decided = typeof changes === "function" ? changes(current.network) : changes;
      const network = { ...current.network, ...decided };
      await checkEgress(this.#context, current.teamId, network);
      return { fields: { network }, event: recordableEgress(network) };
    });
  }

  changePreviews(
    sandbox: Sandbox,
    by: string,
    transition: "setPreviews" | "addLink" | "revokeLink",
    decide: (current: Sandbox) => { previews: Previews; event: object },
  ): Promise<Sandbox> {
    return this.#change(sandbox, by, transition, (current) => {
      const { previews, event } = decide(current);
      return { fields: { network: { ...current.network, ...previews } }, event };
    });
  }

  /** Of sandboxes and snapshots together. */
  async countWithPolicy(teamId: string, name: string): Promise<number> {
    const seeds = this.#context.snapshots
      .all()
      .map((snapshot) => ({ ...snapshot.seed, teamId: snapshot.teamId }));
    const has = ({ policy, templatePolicies }: Egress): boolean =>
      policy === name || !!templatePolicies?.includes(name);
    return [...(await this.everywhere(teamId)), ...seeds].filter(
      (user) => user.teamId === teamId && has(user.network),
    ).length;
  }

  /** Does nothing if the sandbox has ended already. */
  end(id: string, reason: EndReason, by?: Author): Promise<void> {
    return this.#roster.end(id, reason, by, () => this.#context.host.destroy(id));
  }

  /** Finishes what is under way. Sandboxes keep running unless `kill` is set, and then those that can are stored. */
  async close({ kill }: { kill: boolean }): Promise<void> {
    this.deadlines.close();
    this.#gpuWatch.close();
    await this.#roster.close();
    if (!kill) return;
    await Promise.allSettled(
      this.all().map((sandbox) =>
        keepsFiles(sandbox) ? this.pauses.pauseUnasked(sandbox, "shutdown") : this.end(sandbox.id, "killed"),
      ),
    );
  }

  async #takeBack(sandbox: Sandbox, found: Condition | undefined, usedBytes: number): Promise<void> {
    const { id, state, endAt, lifecycle } = sandbox;
    if (!keepsFiles(sandbox) && endAt <= Date.now()) return this.#inBackground(id, this.end(id, "timeout"));
    if (!found && sandbox.spare) return this.#inBackground(id, this.moves.fallBackOnSpare(sandbox));
    if (!found || (found !== state && !keepsFiles(sandbox)))
      return this.#inBackground(id, this.end(id, "lost"));
    if (found === "running") {
      openUp(this.#context, sandbox, usedBytes);
      // The last server may have died before it had started them.
      return this.#inBackground(
        id,
        this.#roster.inTurn(sandbox, undefined, (current) => this.supervision.startMissing(current)),
      );
    }
    if (found === state) return;
    await this.#roster.inTurn(sandbox, undefined, (current) => this.pauses.storeNow(current, "lost"));
    if (state === "running" && lifecycle.isPersistent)
      this.#inBackground(id, this.pauses.connect(sandbox, undefined, 0, { reason: "recovery" }));
  }

  async #enforce(id: string, deadline: Deadline): Promise<void> {
    const [sandbox, key] = [this.find(id), `${id}/${deadline}`];
    if (!sandbox || this.#enforcing.has(key)) return;
    // A timeout waits only for the calls that came in time, such as a pause. One that is being copied is not idle.
    if (deadline === "timeout" && !keepsFiles(sandbox) && !this.#roster.isBusy(id))
      return this.end(id, deadline);
    this.#enforcing.add(key);
    const cutShort = (): void => this.#inBackground(id, this.#cutShort(id));
    const overtime = deadline === "timeout" ? setTimeout(cutShort, OVERTIME_MS).unref() : undefined;
    try {
      await this.#roster.inTurn(sandbox, undefined, async (current) => {
        if (current.state !== "running" || !this.deadlines.isDue(current, deadline)) return;
        await (keepsFiles(current) ? this.pauses.pauseUnasked(current, deadline) : this.end(id, deadline));
      });
    } catch (error) {
      // An idle one that would not pause is tried again after another idle timeout.
      this.deadlines.touch(id);
      throw error;
    } finally {
      clearTimeout(overtime);
      this.#enforcing.delete(key);
    }
  }

  /** Whatever has its turn then fails, and one that keeps its files is stored. */
  async #cutShort(id: string): Promise<void> {
    const sandbox = this.find(id);
    if (sandbox?.state !== "running" || !this.deadlines.isDue(sandbox, "timeout")) return;
    await (keepsFiles(sandbox) ? this.#context.host.kill(id) : this.end(id, "timeout"));
  }

  async #survive(id: string, loss: Loss): Promise<void> {
    const sandbox = this.find(id);
    // A volume's keeper has no record.
    if (!sandbox) return this.#context.host.destroy(id);
    if (!keepsFiles(sandbox)) return this.end(id, loss);
    const recorded = this.#roster.inTurn(sandbox, undefined, async (current) => {
      // It may have been stopped and booted again since.
      const isLost =
        current.state === "running" && (loss === "host_disk_full" || !this.#context.host.isReachable(id));
      if (isLost) await this.pauses.storeNow(current, loss);
    });
    // It would go on writing for as long as another call has the turn.
    await Promise.all([recorded, loss === "host_disk_full" && this.#context.host.kill(id)]);
  }

  #change(
    sandbox: Sandbox,
    by: string,
    transition: Transition,
    decide: (current: Sandbox) => Change | Promise<Change>,
  ): Promise<Sandbox> {
    return this.#roster.inTurn(sandbox, by, async (current) => {
      checkAllowed(current.state, transition);
      const changed = await this.#roster.commit(current, transition, await decide(current));
      if (transition === "setEgress") this.#applyCharter(changed);
      return changed;
    });
  }

  /** Also catches a sandbox that was starting just as its team was stopped. */
  #holdToQuotas(sandbox: Sandbox): void {
    const context = this.#context;
    const { admission, roster } = context;
    const endOf = (current: Sandbox): number =>
      endWithinQuota(context, current, current.lifecycle.isPersistent ? NEVER : current.endAt);
    const isAmiss = (current: Sandbox): boolean =>
      current.state === "running" &&
      (!!admission.stoppageOf(current.teamId) || endOf(current) !== current.endAt);
    if (!isAmiss(sandbox)) return;
    const correct = async (current: Sandbox): Promise<void> => {
      if (!isAmiss(current) || isGone(context.teams.get(current.teamId))) return;
      const stoppage = admission.stoppageOf(current.teamId);
      if (stoppage && isEphemeral(knownLane(context.host, current.lane)))
        await this.end(current.id, "team_stopped");
      else if (stoppage) await this.pauses.pauseUnasked(current, stoppage);
      else await roster.commit(current, "setTimeout", { fields: { endAt: endOf(current) } });
    };
    this.#inBackground(sandbox.id, roster.inTurn(sandbox, undefined, correct));
  }

  #applyCharter({ id, teamId, network, state }: Sandbox): void {
    const { host, charters } = this.#context;
    if (state === "running") host.setCharter(id, charters.charterOf(teamId, network, id));
  }

  #inBackground(id: string, work: Promise<unknown>): void {
    work.catch((error: unknown) => {
      // It was killed meanwhile, or the server is stopping.
      const isOvertaken = hasCode(error, "sandbox_not_found") || error instanceof ChannelClosedError;
      if (isOvertaken || this.#roster.isClosing) return;
      this.#context.log.error({ sandbox: id, err: error }, "could not end, pause or resume a sandbox");
    });
  }
}
