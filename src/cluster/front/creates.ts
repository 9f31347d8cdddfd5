/** Finds a host for a new sandbox, and tries the next if that one is full, slow or gone. */
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "kysely";
import { GloveboxError, hasCode } from "../../errors.ts";
import { parseGpuRequest } from "../../lanes/gpus.ts";
import { layersOf } from "../../layers/stack.ts";
import type { CreateRequest } from "../../sandboxes/creation.ts";
import { fitGpus } from "../../sandboxes/placement.ts";
import type { Actor } from "../../teams/actor.ts";
import { overQuota, UNTIL_RAISED_S } from "../../teams/quotas.ts";
import { buildAt } from "../../templates/catalogue.ts";
import { chooseSandboxLane, unlessWeaker } from "../../templates/lane-choice.ts";
import { DEFAULT_TAG, mayBeBuiltIn, splitName, withTag } from "../../templates/names.ts";
import { keyOf } from "../../templates/warmth.ts";
import { NotConnected } from "../peers/links.ts";
import type { Passage } from "../peers/passage.ts";
import type { FleetMember } from "./fleet.ts";
import type { FrontParts } from "./parts.ts";
import { despiteMoves } from "./patience.ts";
import { chooseHost, type Need, noHostFor, suits } from "./placement.ts";
import type { SandboxRouter } from "./sandbox-router.ts";
import { suspect, type Transfers } from "./transfers.ts";
import type { Whereabouts } from "./whereabouts.ts";

const MAX_TRIED = 16;
const SLOW_AFTER_MS = 1500;
/** A create that waits does so in one host's fair queue, and looks round again after this. */
const WAIT_SLICE_MS = 1000;
const NO_HOST_LOOK_MS = 250;

export class Creates {
  readonly #parts: FrontParts;
  readonly #whereabouts: Whereabouts;
  readonly #transfers: Transfers;
  readonly #router: SandboxRouter;

  constructor(parts: FrontParts, whereabouts: Whereabouts, transfers: Transfers, router: SandboxRouter) {
    this.#parts = parts;
    this.#whereabouts = whereabouts;
    this.#transfers = transfers;
    this.#router = router;
  }

  async route(
    passage: Passage,
    actor: Actor,
    request: CreateRequest,
    idempotencyKey: string | undefined,
  ): Promise<void> {
    const giveUpAt = performance.now() + request.waitMs;
    for (let races = 0; ;) {
      const waitMs = Math.round(Math.max(0, Math.min(WAIT_SLICE_MS, giveUpAt - performance.now())));
      try {
        if (await this.#toExisting(passage, actor, request.name, idempotencyKey)) return;
        const place = (): Promise<void> =>
          this.#place(passage, actor.teamId, request, idempotencyKey, waitMs);
        return await despiteMoves({ signal: passage.signal, mayRepeat: () => true }, place);
      } catch (error) {
        // Another host has just made the sandbox with this name or key.
        if (hasCode(error, "already_exists") && races++ < 3) continue;
        if (!isWorthWaitingFor(error) || performance.now() >= giveUpAt) throw error;
        if (error.details.quota === "cluster.hosts")
          await sleep(NO_HOST_LOOK_MS, undefined, { signal: passage.signal });
      }
    }
  }

  async #toExisting(
    passage: Passage,
    actor: Actor,
    name: string | undefined,
    key: string | undefined,
  ): Promise<boolean> {
    const { teamId } = actor;
    const [keyed] = key
      ? await this.#whereabouts.where(sql`team_id = ${teamId} and idempotency_key = ${key}`)
      : [];
    const reference = keyed?.sandbox.id ?? name;
    return (
      reference !== undefined &&
      (await this.#router.route(passage, { reference, actor, intent: "resume", mayRestart: () => true })) ===
        "passed"
    );
  }

  async #place(
    passage: Passage,
    teamId: string,
    request: CreateRequest,
    key: string | undefined,
    waitMs: number,
  ): Promise<void> {
    const { fleet, volumes, region } = this.#parts;
    const need = await this.#needOf(teamId, request);
    const volumeIds = volumes.resolve(teamId, request.volumes).map(({ volumeId }) => volumeId);
    const bound = await this.#transfers.gatherVolumes(volumeIds, need);
    if (bound) return this.#offer(passage, bound, need, { waitMs });

    const except = new Set<string>();
    // Two requests for one name then meet on one host, which makes the second wait.
    const affinity = request.name ?? key;
    const next = (): FleetMember | undefined =>
      chooseHost(fleet.hosts(), { ...need, except, affinity: affinity && `${teamId}/${affinity}` }, region);
    let refused: { host: FleetMember; error: unknown } | undefined;
    for (let host; except.size < MAX_TRIED && (host = next()); except.add(host.id)) {
      try {
        return await this.#offer(passage, host, need, {
          waitMs: 0,
          slowAfterMs: fleet.hosts().length > 1 ? SLOW_AFTER_MS : undefined,
        });
      } catch (error) {
        const isTheHosts =
          error instanceof NotConnected ||
          hasCode(error, "sandbox_capacity_unavailable", "lane_unavailable", "database_unavailable");
        if (!isTheHosts && !(waitMs > 0 && isWorthWaitingFor(error))) throw error;
        if (!refused || refused.error instanceof NotConnected) refused = { host, error };
        if (!isTheHosts) break;
      }
    }
    if (!refused) throw noHostFor(need);
    // One that was merely slow is better than none.
    if (waitMs > 0 || refused.error instanceof NotConnected)
      return this.#offer(passage, refused.host, need, { waitMs });
    throw refused.error;
  }

  async #offer(
    passage: Passage,
    host: FleetMember,
    { memoryMiB = 0 }: Need,
    terms: { waitMs: number; slowAfterMs?: number | undefined },
  ): Promise<void> {
    host.pendingMiB += memoryMiB;
    await passage.offer(host, { ...terms, holdsBack: [409, 429, 503] }).catch((error: unknown) => {
      host.pendingMiB = Math.max(0, host.pendingMiB - memoryMiB);
      if (error instanceof NotConnected || hasCode(error, "database_unavailable")) suspect(host);
      throw error;
    });
  }

  /** The host works all this out again, and refuses what is wrong with the request. */
  async #needOf(teamId: string, request: CreateRequest): Promise<Need> {
    const parts = this.#parts;
    const { fleet, snapshots, sources, templates } = parts;
    const need = { ...this.#transfers.needOf(teamId), ...this.#regionOf(teamId, request.region) };
    if (fleet.lanes().length === 0) throw noHostFor(need);

    const seed = snapshots.find(teamId, request.template)?.seed;
    const named = splitName(request.template);
    const template = seed ? undefined : sources.visibleTemplate(teamId, named);
    const build = template && buildAt(template, named.tag ?? DEFAULT_TAG);
    const isBuiltIn = mayBeBuiltIn(named) && templates.isBuiltIn(named.name);
    const builtInLane = isBuiltIn ? templates.laneOf(named.name) : undefined;
    const templateLane = !template
      ? builtInLane
      : template.teamId === teamId
        ? template.lane
        : unlessWeaker(parts, teamId, template.lane);
    const asked = fitGpus(
      request.gpu,
      template?.gpu === undefined ? undefined : parseGpuRequest(template.gpu),
    );
    const lane = chooseSandboxLane(
      parts,
      teamId,
      { request: request.lane, snapshot: seed?.lane, template: templateLane },
      asked,
    );
    const usual = { ...lane.limits.default, ...build?.resources, ...seed?.resources };
    const layerIds = seed ? layersOf(seed.stack) : (build?.image?.layers ?? []);
    const isImage = !seed && !template && !isBuiltIn;
    const owner = template
      ? { teamId: template.teamId, template: withTag(template.name, named.tag) }
      : isImage
        ? { teamId, template: sources.nameOf(teamId, request.template) }
        : { teamId: "", template: named.name };
    const whole: Need = {
      ...need,
      lane: lane.name,
      gpu: asked ?? (lane.gpuModels && { count: 1 }),
      cpuCount: request.resources.cpuCount ?? usual.cpuCount,
      memoryMiB: request.resources.memoryMiB ?? usual.memoryMiB,
      needsTrust: this.#transfers.needsTrust(teamId, layerIds),
      pool: keyOf({ owner, lane: lane.name }),
      copiesOn: await (isImage ? this.#pulledOn(teamId, owner.template) : this.#transfers.copiesOf(layerIds)),
    };
    // A host says best why no host has the size or the cards.
    return fleet.hosts().some((host) => suits(host, whole))
      ? whole
      : { ...whole, gpu: undefined, cpuCount: undefined, memoryMiB: undefined };
  }

  #regionOf(teamId: string, region: string | undefined): Pick<Need, "regions"> {
    if (region === undefined) return {};
    this.#parts.regions.checkKnown(region);
    const { quotas } = this.#parts.teams.get(teamId);
    if (quotas.regions?.includes(region) === false)
      throw overQuota(
        quotas,
        "regions",
        `"${region}" is not among them. Choose one of those`,
        UNTIL_RAISED_S,
      );
    return { regions: [region] };
  }

  async #pulledOn(teamId: string, image: string): Promise<Set<string>> {
    const { store } = this.#parts;
    const rows = await store.read(
      store.tables
        .selectFrom("cache")
        .select("host_id")
        .where("team_id", "=", teamId)
        .where("key", "=", `reference/${image}`),
    );
    return new Set(rows.map(({ host_id }) => host_id!));
  }
}

function isWorthWaitingFor(error: unknown): error is GloveboxError {
  const isSoon = error instanceof GloveboxError && Number(error.details.retryAfter) < 60;
  return isSoon && hasCode(error, "sandbox_capacity_unavailable", "quota_reached");
}
