/**
 * Takes sandboxes from one host of a cluster to another. A paused sandbox gets a spare: a copy of its files in the blob
 * store. With that it can be released, and then belongs to no host until one gives it a disk again.
 */
import type { Compilable } from "kysely";
import { hasCode, isInDoubt } from "../errors.ts";
import { isEphemeral } from "../lanes/lane.ts";
import { findLane, knownLane } from "../templates/lane-choice.ts";
import type { Copies } from "./copies.ts";
import type { Context } from "./parts.ts";
import type { Pauses } from "./pauses.ts";
import { layersOfSeed, type Sandbox, type Spare } from "./sandbox.ts";

export class Moves {
  readonly #context: Context;
  readonly #pauses: Pauses;
  readonly #copies: Copies;

  constructor(context: Context, pauses: Pauses, copies: Copies) {
    this.#context = context;
    this.#pauses = pauses;
    this.#copies = copies;
  }

  canMove({ lane }: Sandbox): boolean {
    return !isEphemeral(knownLane(this.#context.host, lane));
  }

  /** Gives it a spare, if it is paused and has none. It can be resumed during the upload. */
  async secure(sandbox: Sandbox): Promise<void> {
    const { roster, layers } = this.#context;
    const copied = await roster.inTurn(sandbox, undefined, async (current) =>
      current.state === "running" || current.spare
        ? undefined
        : { of: current, ...(await this.#copies.copy(current, false, "move")) },
    );
    if (!copied) return;
    try {
      await layers.share(copied.seed.stack);
      await roster.inTurn(sandbox, undefined, async (current) => {
        if (current.state === "running" || current.runningSince !== copied.of.runningSince) return;
        const fields = { spare: { stack: copied.seed.stack }, mark: copied.mark };
        await roster.commit(current, "secure", { fields, event: {} });
      });
    } finally {
      copied.release();
    }
  }

  /** One that runs is paused, and is resumed by whoever has it next. `atLast` is called just before it leaves. */
  release(sandbox: Sandbox, atLast: () => Promise<void>): Promise<void> {
    const { host, roster, layers } = this.#context;
    return roster.inTurn(sandbox, undefined, async (current) => {
      const paused = await this.#pauses.pauseToMove(current);
      const hasMemory = paused.state === "frozen";
      const copied =
        paused.spare && !hasMemory ? undefined : await this.#copies.copy(paused, hasMemory, "move");
      try {
        const spare: Spare = copied
          ? { stack: copied.seed.stack, memory: copied.seed.memory }
          : paused.spare!;
        await layers.share(spare.stack, layersOfSeed(spare));
        await atLast();
        await this.#disown(paused, spare);
      } finally {
        copied?.release();
      }
      await host.destroy(paused.id);
    });
  }

  /** For one that has a spare, and whose disk is gone. */
  fallBackOnSpare(sandbox: Sandbox): Promise<void> {
    return this.#context.roster.inTurn(sandbox, undefined, (current) =>
      this.#disown({ ...current, state: "stored" }, current.spare!, "lost"),
    );
  }

  /** Gives a released sandbox a disk here. It stays paused. What `own` gives must fail if another host was quicker. */
  receive(sandbox: Sandbox, own: () => Promise<Compilable[]>): Promise<void> {
    const { host, roster, layers, volumes, site } = this.#context;
    const spare = sandbox.spare!;
    const releases = [layers.use(layersOfSeed(spare)), volumes.hold(sandbox.volumes)];
    const settle = async (memory: Spare["memory"]): Promise<Sandbox> => {
      const stack = memory?.stack ?? spare.stack;
      const placement = await this.#pauses.placementOf(sandbox, stack);
      await host.receive(sandbox.id, {
        ...placement,
        memory: memory && (await layers.memoryIn(memory.layer)),
      });
      const state = host.isSaved(sandbox.id) ? "frozen" : "stored";
      return { ...sandbox, state, stack, disk: 0, mark: undefined, spare: { stack: spare.stack } };
    };
    return roster
      .track(async () => {
        findLane(host, sandbox.lane);
        // The spare must stay in the blob store, even if the memory has the files too.
        await layers.imageOf(spare.stack);
        const arrived = await settle(spare.memory).catch((error: unknown) => {
          if (!hasCode(error, "memory_mismatch")) throw error;
          return settle(undefined);
        });
        const event = { ...site, kept: arrived.state === "frozen" ? "memory" : "files" };
        try {
          await roster.receive(arrived, event, await own());
        } catch (error) {
          if (!isInDoubt(error)) await host.destroy(sandbox.id);
          throw error;
        }
      })
      .finally(() => releases.forEach((release) => release()));
  }

  /** For one that a move has paused. */
  async resume(sandbox: Sandbox): Promise<void> {
    if (sandbox.resumesUntil !== undefined) await this.#pauses.resumeAfterMove(sandbox);
  }

  #disown(sandbox: Sandbox, spare: Spare, reason?: string): Promise<void> {
    const { roster, site, disowning } = this.#context;
    const released = { ...sandbox, spare: { ...spare, region: site!.region } };
    return roster.release(released, { ...site, reason }, [disowning!(sandbox.id)]);
  }
}
