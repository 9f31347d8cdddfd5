/** Copies of a sandbox: snapshots and forks, and how its files differ from them. */
import type { Release } from "../holds.ts";
import type { Copy } from "../host/host.ts";
import type { FileChange } from "../lanes/lane.ts";
import { layersOf, type Stack } from "../layers/stack.ts";
import type { Actor } from "../teams/actor.ts";
import { checkMayRun, findLane } from "../templates/lane-choice.ts";
import { diskBytesOf, entriesIn } from "../trees.ts";
import { checkCanKeep } from "./abilities.ts";
import type { CreateRequest, Creation } from "./creation.ts";
import { tellLifetime } from "./opening.ts";
import type { Context } from "./parts.ts";
import { layersOfSeed, type Mark, type Sandbox, type Seed, seedOf } from "./sandbox.ts";
import type { Snapshot } from "./snapshots.ts";
import { checkAllowed } from "./transitions.ts";

export const MAX_LISTED_CHANGES = 100_000;

/** True insists on the memory, and false asks for the files alone. Absent means the most that can be had. */
type WantsMemory = boolean | undefined;

interface Copied {
  seed: Seed;
  mark: Mark | undefined;
  /** For the ledger. */
  event: { memory: boolean; stillMs: number };
  /** Lets go of the seed's layers. */
  release: Release;
}

export interface ForkRequest {
  count: number;
  timeoutMs: number;
  waitMs: number;
  memory: WantsMemory;
}

export class Copies {
  readonly #context: Context;
  readonly #creation: Creation;

  constructor(context: Context, creation: Creation) {
    this.#context = context;
    this.#creation = creation;
  }

  /** It is on the host's disk when this resolves. The upload follows. */
  async snapshot(
    sandbox: Sandbox,
    by: string,
    wanted: { name?: string | undefined; memory: WantsMemory },
  ): Promise<Snapshot> {
    const { roster, snapshots } = this.#context;
    const name = await snapshots.prepare(sandbox.teamId, wanted.name);
    return roster.inTurn(sandbox, by, async (current) => {
      const { seed, mark, event, release } = await this.copy(current, wanted.memory, "snapshot");
      const draft = { teamId: current.teamId, name, sandboxId: current.id, seed };
      return snapshots
        .add(draft, ({ id }, insert) =>
          roster.commit(current, "snapshot", {
            fields: { mark },
            event: { snapshotId: id, name, ...event },
            statements: [insert],
          }),
        )
        .finally(release);
    });
  }

  /** Each copy starts or fails by itself. They share the source's volumes. */
  async fork(
    sandbox: Sandbox,
    actor: Actor,
    request: ForkRequest,
    signal: AbortSignal,
  ): Promise<PromiseSettledResult<Sandbox>[]> {
    const { roster } = this.#context;
    const { count } = request;
    const { source, seed, release } = await roster.inTurn(sandbox, actor.by, async (current) => {
      checkAllowed(current.state, "fork");
      checkMayRun(this.#context, current);
      this.#context.admission.checkMayRun(current.teamId);
      const copied = await this.copy(current, request.memory, "fork");
      await roster
        .commit(current, "fork", { fields: { mark: copied.mark }, event: { count, ...copied.event } })
        .catch((error: unknown) => {
          copied.release();
          throw error;
        });
      return { ...copied, source: current };
    });
    // The seed may have no files apart from its memory.
    const wanted = { ...forkRequestOf(source, request), memory: seed.memory !== undefined };
    const create = async (): Promise<Sandbox> =>
      (await this.#creation.create(actor, wanted, signal, seed)).sandbox;
    const results = await Promise.allSettled(Array.from({ length: count }, create)).finally(release);
    // No one has learnt the ids of those that started before the caller went.
    for (const result of signal.aborted ? results : [])
      if (result.status === "fulfilled") await this.#context.end(result.value.id, "abandoned");
    return results;
  }

  /** Against a snapshot or else its template. One more than `MAX_LISTED_CHANGES` means that the list is cut short. */
  changes(sandbox: Sandbox, snapshot: Snapshot | undefined): Promise<FileChange[]> {
    const { roster, layers, host } = this.#context;
    const release = layers.use(snapshot ? layersOf(snapshot.seed.stack) : []);
    return roster
      .inTurn(sandbox, undefined, async ({ id, stack, lane }) => {
        findLane(host, lane);
        checkCanKeep(this.#context, { ...sandbox, lane }, "compare files");
        // The sandbox's own hold goes if it is killed meanwhile.
        const releaseOwn = layers.use(layersOf(stack));
        try {
          const other = await layers.imageOf(snapshot?.seed.stack ?? { ...stack, changes: [] });
          return await host.compare(id, await layers.imageOf(stack), other, MAX_LISTED_CHANGES + 1);
        } finally {
          releaseOwn();
        }
      })
      .finally(release);
  }

  /** Call in its turn. A fork's memory is neither recorded nor synced: it goes once the copies have started. */
  async copy(
    current: Sandbox,
    wantsMemory: WantsMemory,
    purpose: "snapshot" | "fork" | "move",
  ): Promise<Copied> {
    const { host, layers } = this.#context;
    const { id, teamId, stack, state } = current;
    findLane(host, current.lane);
    checkCanKeep(this.#context, current, purpose === "fork" ? "fork" : "take a snapshot");
    const last = current.mark && layers.haveAll(current.mark.changes) ? current.mark : undefined;
    const [filesDraft, memoryDraft] = [layers.draft(), wantsMemory === false ? undefined : layers.draft()];
    // The sandbox's own hold goes if it is killed meanwhile.
    const releases = [filesDraft.release, layers.use([...layersOf(stack), ...(last?.changes ?? [])])];
    if (memoryDraft) releases.push(memoryDraft.release);
    try {
      const [isFork, isUnasked] = [purpose === "fork", purpose === "move"];
      const copy = await host
        .copy(id, {
          layerId: filesDraft.id,
          since: last?.captureId,
          memory: memoryDraft && { layerId: memoryDraft.id, insists: wantsMemory === true, isEnough: isFork },
        })
        .finally(() => state === "running" && tellLifetime(this.#context, current));
      const { files, hasMemory } = copy;
      let captured = files?.isIncrement ? { ...stack, changes: last!.changes } : stack;
      if (files?.size.entries) {
        const top = { id: filesDraft.id, teamId, ...files.size, isUnasked };
        const extended = await layers.extend(captured, top, isFork && hasMemory);
        releases.push(extended.release);
        captured = extended.stack;
      }
      if (hasMemory && !isFork) await this.#recordMemory(memoryDraft!.id, teamId, isUnasked);
      const seed = { ...seedOf(current, captured), memory: memoryOf(copy, memoryDraft?.id, stack) };
      return {
        seed,
        mark: files ? { captureId: filesDraft.id, changes: captured.changes } : current.mark,
        event: { memory: hasMemory, stillMs: copy.stillMs },
        release: layers.use(layersOfSeed(seed)),
      };
    } finally {
      for (const release of releases) release();
    }
  }

  async #recordMemory(id: string, teamId: string, isUnasked: boolean): Promise<void> {
    const { host, layers } = this.#context;
    const folder = host.layers.folderOf(id);
    const [bytes, entries] = await Promise.all([diskBytesOf(folder), entriesIn(folder)]);
    await host.layers.syncOne(id, { bytes, entries });
    await layers.record({ id, teamId, bytes, entries, isUnasked });
  }
}

function memoryOf(copy: Copy, layer: string | undefined, sourceStack: Stack): Seed["memory"] {
  if (!copy.hasMemory || !layer) return undefined;
  return { layer, stack: copy.memoryHoldsFiles ? sourceStack : undefined };
}

/** A copy is an ordinary sandbox with a time limit, whatever its source is. */
function forkRequestOf(
  { id, template, lifecycle, metadata, volumes, reservation, region }: Sandbox,
  { timeoutMs, waitMs }: ForkRequest,
): CreateRequest {
  const inherited = Object.entries(metadata).filter(
    ([key]) => !/^\s*glovebox\.(name|persistent)\s*$/i.test(key),
  );
  return {
    template,
    forkOf: id,
    region,
    resources: {},
    reservation,
    waitMs,
    lifecycle: {
      ...lifecycle,
      ...(lifecycle.isPersistent && { isPersistent: false, onTimeout: "ended", wakes: false }),
      timeoutMs,
    },
    metadata: Object.fromEntries(inherited),
    env: {},
    network: {},
    services: [],
    volumes,
  };
}
