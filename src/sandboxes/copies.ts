/** Copies of a sandbox's files: snapshots and forks, and how it differs from them. */
import { GloveboxError } from "../errors.ts";
import type { Release } from "../holds.ts";
import type { FileChange } from "../lanes/lane.ts";
import { layersOf, type Stack } from "../layers/stack.ts";
import type { CreateRequest, Creation } from "./creation.ts";
import type { Context } from "./parts.ts";
import { checkMayRun, findLane } from "./placement.ts";
import { type Mark, type Sandbox, seedOf } from "./sandbox.ts";
import type { Snapshot } from "./snapshots.ts";
import { checkAllowed } from "./transitions.ts";

export const MAX_LISTED_CHANGES = 100_000;

interface Captured {
  stack: Stack;
  mark: Mark;
  release: Release;
}

export interface ForkRequest {
  count: number;
  timeoutMs: number;
  needsMemory: boolean;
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
    wanted: { name?: string | undefined; needsMemory: boolean },
  ): Promise<Snapshot> {
    const { roster, snapshots } = this.#context;
    if (wanted.needsMemory) this.#checkCopiesMemory(sandbox);
    const name = await snapshots.prepare(sandbox.teamId, wanted.name);
    return roster.inTurn(sandbox, async (current) => {
      const { stack, mark, release } = await this.#capture(current);
      const draft = { teamId: current.teamId, name, sandboxId: current.id, seed: seedOf(current, stack) };
      return snapshots
        .add(draft, ({ id }, insert) =>
          roster.commit(current, "snapshot", {
            fields: { mark },
            event: { snapshotId: id, name },
            statements: [insert],
          }),
        )
        .finally(release);
    });
  }

  /** Each copy starts or fails by itself. They share the source's volumes. */
  async fork(
    sandbox: Sandbox,
    request: ForkRequest,
    signal: AbortSignal,
  ): Promise<PromiseSettledResult<Sandbox>[]> {
    const { roster } = this.#context;
    const { count, timeoutMs } = request;
    if (request.needsMemory) this.#checkCopiesMemory(sandbox);
    const { source, stack, release } = await roster.inTurn(sandbox, async (current) => {
      checkAllowed(current.state, "fork");
      checkMayRun(this.#context, current);
      const captured = await this.#capture(current);
      await roster
        .commit(current, "fork", { fields: { mark: captured.mark }, event: { count } })
        .catch((error: unknown) => {
          captured.release();
          throw error;
        });
      return { ...captured, source: current };
    });
    const [wanted, seed] = [forkRequestOf(source, timeoutMs), seedOf(source, stack)];
    const create = async (): Promise<Sandbox> =>
      (await this.#creation.create(source.teamId, wanted, signal, seed)).sandbox;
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
      .inTurn(sandbox, async ({ id, stack }) => {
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

  async #capture({ id, teamId, stack, mark: lastMark }: Sandbox): Promise<Captured> {
    const { host, layers } = this.#context;
    const last = lastMark && layers.haveAll(lastMark.changes) ? lastMark : undefined;
    const draft = layers.draft();
    // The sandbox's own hold goes if it is killed meanwhile.
    const releaseBeneath = layers.use([...layersOf(stack), ...(last?.changes ?? [])]);
    try {
      const increment = last && (await host.capture(id, draft.id, last.captureId));
      const size = increment ?? (await host.capture(id, draft.id, undefined))!;
      const beneath = increment ? { ...stack, changes: last.changes } : stack;
      const extended =
        size.entries === 0
          ? { stack: beneath, release: layers.use(layersOf(beneath)) }
          : await layers.extend(beneath, { id: draft.id, teamId, ...size });
      return { ...extended, mark: { captureId: draft.id, changes: extended.stack.changes } };
    } finally {
      draft.release();
      releaseBeneath();
    }
  }

  #checkCopiesMemory({ lane }: Sandbox): void {
    if (findLane(this.#context.host, lane).snapshotKeeps === "memory") return;
    throw new GloveboxError(
      "invalid_argument",
      `The ${lane} lane copies files but not memory, so no process would go on in the copy. Leave memory out, or ask for the filesystem only.`,
    );
  }
}

/** A copy is an ordinary sandbox with a time limit, whatever its source is. */
function forkRequestOf(
  { template, lifecycle, metadata, volumes }: Sandbox,
  timeoutMs: number,
): CreateRequest {
  const inherited = Object.entries(metadata).filter(
    ([key]) => !/^\s*glovebox\.(name|persistent)\s*$/i.test(key),
  );
  return {
    template,
    resources: {},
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
