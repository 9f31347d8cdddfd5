/**
 * Pausing, resuming and rolling back.
 * The host changes first and the record follows, except that processes are ended only once the record says
 * stored. After a crash in between, recovery can so always put the sandbox back in the recorded state.
 */
import { GloveboxError } from "../errors.ts";
import type { Loss, Placement } from "../host/host.ts";
import { layersOf, type Stack } from "../layers/stack.ts";
import { openGate, tellLifetime } from "./opening.ts";
import type { Context } from "./parts.ts";
import { NEVER, notFound, type Sandbox } from "./sandbox.ts";
import type { Snapshot } from "./snapshots.ts";
import type { Supervision } from "./supervision.ts";

/** E2B's. */
const MIN_WOKEN_LIFETIME_MS = 300_000;

export type PauseReason =
  | Loss
  | "request"
  | "timeout"
  | "idle"
  | "demoted"
  | "rollback"
  | "reboot"
  | "lost"
  | "shutdown";

export class Pauses {
  readonly #context: Context;
  readonly #supervision: Supervision;
  /** Those whose record says running while the host is pausing them. */
  readonly #pausing = new Set<string>();
  #demoting: Promise<void> = Promise.resolve();

  constructor(context: Context, supervision: Supervision) {
    this.#context = context;
    this.#supervision = supervision;
  }

  /** Fails with `sandbox_paused` if it holds no more than was asked for already. */
  pause(sandbox: Sandbox, to: "frozen" | "stored"): Promise<Sandbox> {
    return this.#context.roster.inTurn(sandbox, async (current) => {
      if (current.state === to || current.state === "stored")
        throw new GloveboxError("sandbox_paused", "The sandbox is already paused.");
      return this.#pause(current, to, "request");
    });
  }

  /** For a deadline, which holds even when the disk is full or the sandbox will not freeze. `isDue` is asked in its turn. */
  async pauseUnasked(
    sandbox: Sandbox,
    reason: "timeout" | "idle",
    isDue: (current: Sandbox) => boolean,
  ): Promise<void> {
    await this.#context.roster.inTurn(sandbox, async (current) => {
      if (current.state !== "running" || !isDue(current)) return;
      const to = current.lifecycle.onTimeout === "frozen" ? "frozen" : "stored";
      await this.#pause(current, to, reason).catch(() =>
        this.storeNow(this.#context.roster.find(current.id) ?? current, reason),
      );
    });
  }

  /** Ends its processes with no flush first. Call in its turn. */
  async storeNow(current: Sandbox, reason: PauseReason): Promise<Sandbox> {
    const { host, roster } = this.#context;
    if (current.state === "stored") return current;
    const stored = await roster.commit(current, "store", {
      fields: { endAt: current.state === "running" ? Date.now() : current.endAt },
      event: { keeps: "files", reason },
    });
    await host.stop(current.id);
    return stored;
  }

  /** Resumes it if need be, and lengthens its time if that is shorter. */
  connect(sandbox: Sandbox, timeoutMs: number, { reboots = false } = {}): Promise<Sandbox> {
    const { roster } = this.#context;
    return roster.inTurn(sandbox, async (current) => {
      if (current.state !== "running")
        return this.#resume(reboots ? await this.storeNow(current, "reboot") : current, timeoutMs, "request");
      if (reboots) {
        throw new GloveboxError(
          "invalid_argument",
          "The sandbox is running, and only a paused one can be booted afresh. Pause it first, or leave memory out.",
        );
      }
      const endAt = Date.now() + timeoutMs;
      return endAt > current.endAt ? roster.commit(current, "setTimeout", { fields: { endAt } }) : current;
    });
  }

  /** Resolves to the sandbox once it can serve a request. Fails with `sandbox_not_found` if it is paused and does not wake. */
  async awake(sandbox: Sandbox): Promise<Sandbox> {
    const latest = this.#context.roster.find(sandbox.id);
    if (latest?.state === "running" && !this.#pausing.has(sandbox.id)) return latest;
    return this.#context.roster.inTurn(sandbox, async (current) => {
      if (current.state === "running") return current;
      if (!current.lifecycle.wakes) throw notFound(current);
      return this.#resume(current, wokenLifetimeMs(current), "traffic");
    });
  }

  /** Gives it the snapshot's files and boots it afresh. All else about it stays. */
  rollBack(sandbox: Sandbox, snapshot: Snapshot): Promise<Sandbox> {
    const { host, layers, roster } = this.#context;
    const { stack } = snapshot.seed;
    const release = layers.use(layersOf(stack));
    return roster
      .inTurn(sandbox, async (current) => {
        checkSameTemplate(current, snapshot);
        const placement = await this.#placementOf(current, stack);
        const timeoutMs = current.state === "running" ? current.endAt - Date.now() : wokenLifetimeMs(current);
        const stored =
          current.state === "stored" ? current : await this.#pause(current, "stored", "rollback");
        const disk = stored.disk + 1;
        try {
          await host.restart(stored.id, placement, disk);
          const fields = { stack, disk, mark: undefined };
          return await this.#finishResume(stored, "rollBack", timeoutMs, fields, { snapshotId: snapshot.id });
        } catch (error) {
          // Its old disk is whole, so it can at least go on from there.
          await host.keepDisk(stored.id, stored.disk);
          if (current.state === "running")
            await this.#resume(stored, timeoutMs, "request").catch(() => undefined);
          throw error;
        }
      })
      .finally(release);
  }

  /** Stores the sandboxes that froze first, until the rest fit in the memory that the operator allows them. */
  demoteOldest(): void {
    const { roster, maxFrozenMemoryMiB, log } = this.#context;
    if (maxFrozenMemoryMiB === undefined) return;
    const demote = async (): Promise<void> => {
      for (;;) {
        const frozen = roster.all().filter(({ state }) => state === "frozen");
        if (frozen.reduce((sum, { resources }) => sum + resources.memoryMiB, 0) <= maxFrozenMemoryMiB) return;
        const oldest = frozen.reduce((a, b) => (b.endAt < a.endAt ? b : a));
        await roster
          .inTurn(oldest, async (current) => current.state === "frozen" && this.storeNow(current, "demoted"))
          .catch((error: unknown) => {
            if (roster.find(oldest.id)) throw error;
          });
      }
    };
    this.#demoting = this.#demoting
      .then(demote)
      .catch((error: unknown) => log.error({ err: error }, "could not demote a sandbox"));
  }

  async #pause(current: Sandbox, to: "frozen" | "stored", reason: PauseReason): Promise<Sandbox> {
    const context = this.#context;
    const { host, roster, ledger } = context;
    if (current.state === "frozen") return this.storeNow(current, reason);
    const { id } = current;
    this.#pausing.add(id);
    try {
      await host.freeze(id, { insists: reason === "timeout" || reason === "idle" });
      if (to === "stored") return await this.storeNow(current, reason);
      const frozen = await roster.commit(current, "freeze", {
        fields: { endAt: Date.now() },
        event: { keeps: "memory", reason },
      });
      this.demoteOldest();
      return frozen;
    } catch (error) {
      if (roster.find(id)?.state !== "running") throw error;
      if (await host.thaw(id)) openGate(context, current, await ledger.networkBytesOf(id));
      tellLifetime(context, current);
      throw error;
    } finally {
      this.#pausing.delete(id);
    }
  }

  async #resume(current: Sandbox, timeoutMs: number, reason: "request" | "traffic"): Promise<Sandbox> {
    const { host } = this.#context;
    const isThawed = current.state === "frozen" && (await host.thaw(current.id));
    const paused = isThawed ? current : await this.storeNow(current, "crashed");
    if (!isThawed) await host.restart(paused.id, await this.#placementOf(paused, paused.stack));
    return this.#finishResume(
      paused,
      "resume",
      timeoutMs,
      {},
      { kept: isThawed ? "memory" : "files", reason },
    );
  }

  /** The host has it running. If that cannot be recorded, it goes back to the state that is. */
  async #finishResume(
    paused: Sandbox,
    transition: "resume" | "rollBack",
    timeoutMs: number,
    fields: Partial<Sandbox>,
    event: object,
  ): Promise<Sandbox> {
    const context = this.#context;
    const { host, roster, ledger } = context;
    const { id } = paused;
    const endAt = paused.lifecycle.isPersistent ? NEVER : Date.now() + timeoutMs;
    try {
      const [usedBytes, running] = await Promise.all([
        ledger.networkBytesOf(id),
        roster.commit(paused, transition, { fields: { ...fields, endAt }, event: { ...event, endAt } }),
      ]);
      openGate(context, running, usedBytes);
      if (running.disk !== paused.disk) await host.keepDisk(id, running.disk);
      await this.#supervision.startMissing(running);
      return running;
    } catch (error) {
      const state = roster.find(id)?.state;
      if (state === "frozen") await host.freeze(id, { insists: true });
      if (state === "stored") await host.stop(id);
      throw error;
    }
  }

  async #placementOf(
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
