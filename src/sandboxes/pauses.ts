/**
 * Pausing, resuming and rolling back.
 * The host changes first and the record follows, except that processes are ended only once the record says
 * that it is paused. After a crash in between, recovery can so always put the sandbox back in the recorded state.
 */
import { GloveboxError, isInDoubt } from "../errors.ts";
import type { Loss, Placement } from "../host/host.ts";
import { layersOf, type Stack } from "../layers/stack.ts";
import type { Author } from "../ledger/events.ts";
import { checkMayRun, findLane, knownLane } from "../templates/lane-choice.ts";
import { checkCanKeep } from "./abilities.ts";
import { Admissions } from "./admissions.ts";
import { endWithinQuota } from "./lifetime.ts";
import { openUp, reserveCpu, tellLifetime } from "./opening.ts";
import type { Context } from "./parts.ts";
import { keepsFiles, NEVER, notFound, type Sandbox } from "./sandbox.ts";
import { offerFiles } from "./seed-memory.ts";
import type { Snapshot } from "./snapshots.ts";
import type { Supervision } from "./supervision.ts";

/** E2B's. */
const MIN_WOKEN_LIFETIME_MS = 300_000;

const NO_LONGER_PAUSED = { spare: undefined, resumesUntil: undefined, restartsUntil: undefined };

export type PauseReason =
  | Loss
  | "request"
  | "timeout"
  | "idle"
  | "demoted"
  | "rollback"
  | "reboot"
  | "lost"
  | "shutdown"
  | "revoked"
  | "budget"
  | "move";

type ResumeReason = "request" | "traffic" | "recovery" | "move";

interface ConnectOptions {
  /** For a paused sandbox: true insists on its memory, and false on a fresh boot. */
  memory?: boolean | undefined;
  mustBePaused?: boolean;
  reason?: ResumeReason;
}

/** What a resume needs to know before the host begins. */
interface Resumption {
  timeoutMs: number;
  /** Of its total on the network. */
  usedBytes: number;
}

export class Pauses {
  readonly #context: Context;
  readonly #supervision: Supervision;
  readonly #admissions = new Admissions();
  readonly #usedBytes = new WeakMap<Sandbox, number>();
  #demoting: Promise<void> = Promise.resolve();

  constructor(context: Context, supervision: Supervision) {
    this.#context = context;
    this.#supervision = supervision;
  }

  /** Fails with `sandbox_paused` if it holds no more than was asked for already. */
  pause(sandbox: Sandbox, by: string, to: "frozen" | "stored"): Promise<Sandbox> {
    return this.#context.roster.inTurn(sandbox, by, async (current) => {
      if (current.state === to || current.state === "stored")
        throw new GloveboxError("sandbox_paused", "The sandbox is already paused.");
      findLane(this.#context.host, current.lane);
      checkCanKeep(this.#context, current, "pause");
      return this.#pause(current, to, "request");
    });
  }

  /** Even when the disk is full, and unless it is merely idle, even when it will not freeze. Call in its turn. */
  async pauseUnasked(
    current: Sandbox,
    reason: "timeout" | "idle" | "shutdown" | "revoked" | "budget",
  ): Promise<void> {
    const { host } = this.#context;
    const { id, state, lane, lifecycle, volumes } = current;
    const { available, pausedMemory } = knownLane(host, lane);
    if (state === "stored" || host.isSaved(id) || !available) return;
    // A shutdown leaves no process behind, so it keeps only memory that goes to the disk.
    const maySave = state === "running" && pausedMemory === "disk" && volumes.length === 0;
    // The team did not choose to be stopped, so it loses nothing by that.
    const isTeamStopped = reason === "revoked" || reason === "budget";
    const keepsMemory =
      isTeamStopped || (lifecycle.onTimeout === "frozen" && (reason !== "shutdown" || maySave));
    const pause = async (): Promise<void> => {
      const paused = await this.#pause(current, keepsMemory ? "frozen" : "stored", reason);
      if (reason === "shutdown" && !host.isSaved(id)) await this.#store(paused, reason);
    };
    await pause().catch((error: unknown) => {
      const latest = this.#context.roster.find(current.id);
      if (!latest || reason === "idle") throw error;
      return this.storeNow(latest, reason);
    });
  }

  /** Leaves it with nothing that cannot be copied. Call in its turn. */
  async pauseToMove(current: Sandbox): Promise<Sandbox> {
    const { host } = this.#context;
    const { id, state, lane, volumes, endAt } = current;
    const maySave = knownLane(host, lane).snapshotKeeps === "memory" && volumes.length === 0;
    const paused =
      state === "running"
        ? await this.#pause({ ...current, resumesUntil: endAt }, maySave ? "frozen" : "stored", "move")
        : current;
    return host.isSaved(id) ? paused : this.#store(paused, "move");
  }

  /** One whose time ran out on the way has a moment to meet its timeout in. */
  resumeAfterMove(sandbox: Sandbox): Promise<void> {
    return this.#context.roster.inTurn(sandbox, undefined, async (current) => {
      if (current.resumesUntil === undefined) return;
      checkMayRun(this.#context, current);
      await this.#resume(current, Math.max(0, current.resumesUntil - Date.now()), "move");
    });
  }

  /** Ends its processes with no flush first, even if that cannot be recorded. Call in its turn. */
  storeNow(current: Sandbox, reason: PauseReason): Promise<Sandbox> {
    return this.#store(current, reason).catch(async (error: unknown) => {
      await this.#context.host.stop(current.id).catch(() => undefined);
      throw error;
    });
  }

  /** Resumes it if need be, and lengthens its time if that is shorter. */
  connect(
    sandbox: Sandbox,
    by: Author,
    timeoutMs: number,
    { memory, mustBePaused, reason = "request" }: ConnectOptions = {},
  ): Promise<{ sandbox: Sandbox; wasRunning: boolean }> {
    const { host, roster } = this.#context;
    const connect = async (current: Sandbox): Promise<Sandbox> => {
      if (current.state === "running") {
        if (mustBePaused) throw new GloveboxError("already_exists", "The sandbox is already running.");
        const endAt = endWithinQuota(this.#context, current, Date.now() + timeoutMs);
        return endAt > current.endAt ? roster.commit(current, "setTimeout", { fields: { endAt } }) : current;
      }
      checkMayRun(this.#context, current);
      if (memory !== false) return this.#resume(current, timeoutMs, reason, { needsMemory: memory });
      host.checkRoomToRestart(current.id);
      return this.#admitted(current, async () =>
        this.#resume(await this.#store(current, "reboot"), timeoutMs, reason),
      );
    };
    return roster.inTurn(sandbox, by, async (recorded) => {
      const current = await this.#asItIs(recorded);
      return { sandbox: await connect(current), wasRunning: current.state === "running" };
    });
  }

  /** Resolves to the sandbox once no pause or resume is under way. */
  async settled(sandbox: Sandbox): Promise<Sandbox> {
    if (!this.#admissions.isHeld(sandbox.id)) return sandbox;
    return this.#context.roster.inTurn(sandbox, undefined, async (current) => current);
  }

  /** New requests wait for `change`, and those that are under way get a moment to be answered. Call in its turn. */
  holdingRequests<T>(id: string, change: () => Promise<T>): Promise<T> {
    return this.#admissions.hold(id, () => this.#admissions.answered(id).then(change));
  }

  /** Resolves to the sandbox once it can serve a request. Fails with `sandbox_not_found` if it is paused and does not wake. */
  awake(sandbox: Sandbox, by: Author): Promise<Sandbox> {
    return this.#whenAwake(sandbox, by, (running) => running);
  }

  /** Wakes it for `call`. A pause that comes next first gives the call a moment to be answered. */
  async serve<T>(
    sandbox: Sandbox,
    by: Author,
    isAnswered: () => boolean,
    call: (running: Sandbox) => Promise<T>,
  ): Promise<T> {
    const [running, leave] = await this.#whenAwake(
      sandbox,
      by,
      (current) => [current, this.#admissions.admit(current.id, isAnswered)] as const,
    );
    try {
      return await call(running);
    } finally {
      leave();
    }
  }

  /** Gives it the snapshot's files, never its memory, and boots it afresh. All else about it stays. */
  rollBack(sandbox: Sandbox, by: string, snapshot: Snapshot): Promise<Sandbox> {
    const { host, layers, ledger, roster } = this.#context;
    const { stack } = snapshot.seed;
    const release = layers.use(layersOf(stack));
    return roster
      .inTurn(sandbox, by, (current) =>
        this.#admitted(current, async () => {
          checkCanKeep(this.#context, current, "roll back");
          this.#context.snapshots.checkExists(snapshot);
          checkSameTemplate(current, snapshot);
          checkMayRun(this.#context, current);
          const placement = await this.placementOf(current, stack);
          host.checkRoomToRestart(current.id);
          const timeoutMs =
            current.state === "running" ? current.endAt - Date.now() : wokenLifetimeMs(current);
          const stored =
            current.state === "stored" ? current : await this.#pause(current, "stored", "rollback");
          const disk = stored.disk + 1;
          try {
            const resumption = { timeoutMs, usedBytes: await ledger.networkBytesOf(stored.id) };
            await host.restart(stored.id, placement, disk);
            const fields = { stack, disk, mark: undefined };
            return await this.#finishResume(stored, "rollBack", resumption, fields, {
              snapshotId: snapshot.id,
              kept: "files",
            });
          } catch (error) {
            if (isInDoubt(error) || roster.find(stored.id)?.disk !== stored.disk) throw error;
            // Its old disk is whole, so it can at least go on from there.
            await host.keepDisk(stored.id, stored.disk);
            if (current.state === "running")
              await this.#resume(stored, timeoutMs, "recovery").catch(() => undefined);
            throw error;
          }
        }),
      )
      .finally(release);
  }

  /** Stores the sandboxes that froze first, until the rest fit in the host's memory that the operator allows them. */
  demoteOldest(): void {
    const { host, roster, maxFrozenMemoryMiB, log } = this.#context;
    if (maxFrozenMemoryMiB === undefined) return;
    const demote = async (): Promise<void> => {
      for (;;) {
        const frozen = roster
          .all()
          .filter(({ id, state }) => state === "frozen" && host.isFrozenInMemory(id));
        const frozenMiB = frozen.reduce((sum, { resources }) => sum + resources.memoryMiB, 0);
        if (frozenMiB <= maxFrozenMemoryMiB || roster.isClosing) return;
        const oldest = frozen.reduce((a, b) => (b.endAt < a.endAt ? b : a));
        await roster
          .inTurn(oldest, undefined, async (current) => {
            // One that was resumed and paused again meanwhile is now the newest.
            if (current.state === "frozen" && current.endAt === oldest.endAt)
              await this.#store(current, "demoted");
          })
          .catch((error: unknown) => {
            if (roster.find(oldest.id)) throw error;
          });
      }
    };
    this.#demoting = this.#demoting
      .then(demote)
      .catch((error: unknown) => log.error({ err: error }, "could not demote a sandbox"));
  }

  /** `admit` is called before any pause can begin. */
  async #whenAwake<T>(sandbox: Sandbox, by: Author, admit: (running: Sandbox) => T): Promise<T> {
    const { host, roster } = this.#context;
    const { id } = sandbox;
    const latest = roster.find(id);
    if (latest?.state === "running" && !this.#admissions.isHeld(id) && host.isReachable(id))
      return admit(latest);
    return roster.inTurn(sandbox, by, async (recorded) => {
      const current = await this.#asItIs(recorded);
      if (current.state === "running") return admit(current);
      if (!current.lifecycle.wakes) throw notFound(current);
      checkMayRun(this.#context, current);
      return admit(await this.#resume(current, wokenLifetimeMs(current), "traffic"));
    });
  }

  /** Records a loss of its processes that is not on record yet. */
  async #asItIs(recorded: Sandbox): Promise<Sandbox> {
    const { host } = this.#context;
    if (recorded.state !== "running" || host.isReachable(recorded.id)) return recorded;
    const loss = (await host.lossOf(recorded.id)) ?? "crashed";
    return keepsFiles(recorded) ? this.storeNow(recorded, loss) : recorded;
  }

  async #store(current: Sandbox, reason: PauseReason): Promise<Sandbox> {
    const { host, roster } = this.#context;
    if (current.state === "stored") return current;
    const stored = await roster.commit(current, "store", {
      fields: { endAt: current.state === "running" ? Date.now() : current.endAt },
      event: { keeps: "files", reason },
    });
    await host.stop(current.id);
    return stored;
  }

  #pause(current: Sandbox, to: "frozen" | "stored", reason: PauseReason): Promise<Sandbox> {
    const { host, roster } = this.#context;
    if (current.state === "frozen") return this.#store(current, reason);
    const { id } = current;
    return this.#admissions.hold(id, async () => {
      try {
        await this.#admissions.answered(id);
        const insists = reason !== "request" && reason !== "rollback";
        await host.freeze(id, { insists, saves: to === "frozen" });
        if (to === "stored") return await this.#store(current, reason);
        const frozen = await roster.commit(current, "freeze", {
          fields: { endAt: Date.now() },
          event: { keeps: "memory", reason },
        });
        await host.release(id);
        this.demoteOldest();
        this.#countUsedBytesAhead(frozen);
        return frozen;
      } catch (error) {
        if (roster.find(id)?.state === "running") await this.#runOn(current);
        throw error;
      }
    });
  }

  /** It takes a pass over the sandbox's events, which its resume should not wait for. */
  #countUsedBytesAhead(frozen: Sandbox): void {
    this.#context.ledger.networkBytesOf(frozen.id).then(
      (bytes) => this.#usedBytes.set(frozen, bytes),
      () => undefined,
    );
  }

  /** After a pause that failed. */
  async #runOn(current: Sandbox): Promise<void> {
    const context = this.#context;
    const { host, ledger } = context;
    if (!(await host.thaw(current.id))) {
      await this.storeNow(current, "crashed");
      return;
    }
    tellLifetime(context, current);
    openUp(context, current, await ledger.networkBytesOf(current.id));
  }

  /** Holds its place among the team's running sandboxes, and fails first if there is none. */
  #admitted(current: Sandbox, start: () => Promise<Sandbox>): Promise<Sandbox> {
    const { id, teamId, resources, reservation } = current;
    return this.#context.admission.during(teamId, id, { state: "running", resources, reservation }, start);
  }

  #resume(
    current: Sandbox,
    timeoutMs: number,
    reason: ResumeReason,
    { needsMemory }: { needsMemory?: boolean | undefined } = {},
  ): Promise<Sandbox> {
    return this.#admitted(current, () => this.#start(current, timeoutMs, reason, needsMemory));
  }

  async #start(
    current: Sandbox,
    timeoutMs: number,
    reason: ResumeReason,
    needsMemory: boolean | undefined,
  ): Promise<Sandbox> {
    const { host, ledger } = this.#context;
    const usedBytes = this.#usedBytes.get(current) ?? (await ledger.networkBytesOf(current.id));
    const resumption = { timeoutMs, usedBytes };
    if (current.state === "frozen" && (await this.#goOn(current)))
      return this.#finishResume(current, "resume", resumption, {}, { kept: "memory", reason });
    const stored = await this.#store(current, "crashed");
    if (needsMemory) {
      throw new GloveboxError(
        "invalid_argument",
        "The sandbox kept only its files. Leave memory out to boot it afresh.",
      );
    }
    await host.restart(stored.id, await this.placementOf(stored, stored.stack));
    return this.#finishResume(stored, "resume", resumption, {}, { kept: "files", reason });
  }

  /** Resolves to whether a frozen sandbox still had its memory. */
  async #goOn(frozen: Sandbox): Promise<boolean> {
    const { host } = this.#context;
    if (!host.isSaved(frozen.id)) return host.thaw(frozen.id);
    return host.wake(frozen.id, await this.placementOf(frozen, frozen.stack)).catch(offerFiles("resume"));
  }

  /** The host has it running. If that cannot be recorded, it goes back to the state that is. */
  #finishResume(
    paused: Sandbox,
    transition: "resume" | "rollBack",
    { timeoutMs, usedBytes }: Resumption,
    fields: Partial<Sandbox>,
    event: object,
  ): Promise<Sandbox> {
    const context = this.#context;
    const { host, roster, log } = context;
    const { id } = paused;
    const runningSince = Date.now();
    const wantedEnd = paused.lifecycle.isPersistent ? NEVER : runningSince + timeoutMs;
    const endAt = endWithinQuota(context, { ...paused, runningSince }, wantedEnd);
    return this.#admissions.hold(id, async () => {
      try {
        await reserveCpu(context, paused);
        const change = {
          fields: { ...fields, ...NO_LONGER_PAUSED, runningSince, endAt },
          event: { ...event, endAt },
        };
        const running = await roster.commit(paused, transition, change);
        // First, since the host must use the disk that the record names whatever fails next.
        if (running.disk !== paused.disk) {
          await host
            .keepDisk(id, running.disk)
            .catch((error: unknown) => log.error({ sandbox: id, err: error }, "could not remove a disk"));
        }
        openUp(context, running, usedBytes);
        await this.#supervision.startMissing(running);
        return running;
      } catch (error) {
        const state = roster.find(id)?.state;
        if (state === "frozen") await host.freeze(id, { insists: true }).catch(() => host.stop(id));
        if (state === "stored") await host.stop(id);
        throw error;
      }
    });
  }

  async placementOf(
    { lane, resources, lifecycle, volumes: mounts }: Sandbox,
    stack: Stack,
  ): Promise<Placement> {
    const { layers, volumes } = this.#context;
    const image = await layers.imageOf(stack);
    return { lane, image, resources, mounts: volumes.mountsOf(mounts), isDurable: lifecycle.isPersistent };
  }
}

function wokenLifetimeMs({ lifecycle }: Sandbox): number {
  return Math.max(lifecycle.timeoutMs, MIN_WOKEN_LIFETIME_MS);
}

/** A sandbox's user, folder and variables come from its template, and do not change. */
function checkSameTemplate({ stack }: Sandbox, { id, seed }: Snapshot): void {
  if (stack.imageId === seed.stack.imageId) return;
  throw new GloveboxError(
    "invalid_argument",
    `The snapshot ${id} rests on another template, or another build of it, than this sandbox. Create a new sandbox from it.`,
  );
}
