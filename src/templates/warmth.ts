/**
 * Which templates have a pool, and in which lanes: those that someone has set one for, and for a while each that is
 * built or used.
 */
import type { Logger } from "pino";
import { GloveboxError, hasCode, invalid, messageOf } from "../errors.ts";
import type { Release } from "../holds.ts";
import type { Sizing } from "../host/demand.ts";
import type { Placement } from "../host/host.ts";
import type { PoolReport } from "../host/pool.ts";
import type { Image, Templates } from "../images/image.ts";
import type { Layers } from "../layers/layers.ts";
import { layersOf } from "../layers/stack.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Store } from "../store/store.ts";
import { type Actor, isOperator } from "../teams/actor.ts";
import { Turns } from "../turns.ts";
import type { Admission } from "../usage/admission.ts";
import type { Catalogue, Template } from "./catalogue.ts";
import {
  checkLasting,
  checkMayChoose,
  type ChoiceParts,
  findLane,
  knownLane,
  usualLane,
} from "./lane-choice.ts";
import { withTag } from "./names.ts";
import { nameOf, type Owner, type PoolSetting, PoolSettings } from "./pool-settings.ts";
import type { Origin, Sources } from "./sources.ts";

export const DEFAULT_IDLE_MS = 5 * 60_000;

const ON_DEMAND: Sizing = { min: 0, max: 4, idleMs: DEFAULT_IDLE_MS };
const BASE: Owner = { teamId: "", template: "base" };
const RETRY_MS = 60_000;
const MAX_POOLS_PER_TEAM = 256;

/** Names one pool. */
interface Place {
  owner: Owner;
  lane: string;
}

interface Pooled extends Place {
  imageId: string;
  release: Release;
}

export interface WarmReport extends PoolReport {
  template: string;
  lane: string;
  /** False for one that lasts only while it is used. */
  isSet: boolean;
}

interface Parts extends ChoiceParts {
  templates: Templates;
  sources: Sources;
  catalogue: Catalogue;
  layers: Layers;
  store: Store;
  ledger: Ledger;
  admission: Admission;
  /** For `base` in the server's default lane, unless that pool has been set. With 0, no template gets a pool unasked. */
  poolSize: number;
  log: Logger;
}

export class Warmth {
  readonly #parts: Parts;
  readonly #settings: PoolSettings;
  readonly #pooled = new Map<string, Pooled>();
  /** By owner. */
  readonly #turns = new Turns<string>();
  /** The same, for settings alone, so that one can be removed while its image is being pulled. */
  readonly #settingTurns = new Turns<string>();
  readonly #retrying = new Set<string>();
  readonly #closing = new AbortController();

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#settings = new PoolSettings(parts.store, parts.ledger);
    parts.catalogue.on("change", (template, tags) => this.#followTemplate(template, tags));
    parts.admission.on("standing", (teamId) => this.#follow((owner) => owner.teamId === teamId));
  }

  /** Call once the host has taken its sandboxes back. */
  async start(): Promise<void> {
    await this.#settings.load();
    await this.#refresh(BASE);
    this.#follow((owner) => !isBase(owner));
  }

  /** Follows the settings that another host of the cluster has changed. The built-in templates' team is empty. */
  async load(teamId: string): Promise<void> {
    const wereSet = [...this.#pooled.values()].filter((pooled) => this.#settingAt(pooled));
    await this.#settings.load(teamId);
    for (const pooled of wereSet) if (!this.#settingAt(pooled)) this.#remove(pooled);
    this.#follow((owner) => owner.teamId === teamId);
    if (teamId === "") await this.#refresh(BASE);
  }

  /** The pools that are keeping sandboxes, as `keyOf` names them. */
  kept(): string[] {
    return [...this.#pooled.keys()].filter((key) => this.#parts.host.pools.report(key)?.size);
  }

  close(): void {
    this.#closing.abort();
  }

  /** Call before a sandbox is started from it. An image is mostly used once, so that gets no pool unasked. */
  noteUse(origin: Origin, image: Image, lane: string): void {
    const pooled = this.#pooled.get(keyOf({ owner: origin.owner, lane }));
    if (pooled?.imageId === origin.stack.imageId || (!pooled && origin.kind === "image")) return;
    this.#order(origin, image, lane, false);
  }

  /** The same for a lane in which a sandbox is one team's from its boot. Each team then has a pool while it uses it. */
  noteTenantsUse(teamId: string, placement: Placement): void {
    const { host, poolSize } = this.#parts;
    const name = `${placement.lane}/tenant/${teamId}`;
    if (poolSize === 0 || host.pools.report(name)) return;
    const { default: resources } = knownLane(host, placement.lane).limits;
    host.pools.set(name, {
      owner: teamId,
      placement: { ...placement, resources },
      sizing: this.#withinQuota({ teamId, template: "" }, ON_DEMAND),
      onUnused: () => host.pools.remove(name),
    });
  }

  /** A pool of an image follows its tag. */
  async notePull(origin: Origin): Promise<void> {
    const image = await this.#parts.layers.imageOf(origin.stack);
    const lanes = this.#lanesOf(origin.owner).add(this.#placeOf({ owner: origin.owner }).lane);
    for (const lane of lanes) this.noteUse(origin, image, lane);
  }

  async set(actor: Actor, reference: string, lane: string | undefined, sizing: Sizing): Promise<WarmReport> {
    const { sources, layers } = this.#parts;
    const wanted = this.#placeOf({ owner: await sources.ownerOf(actor.teamId, reference), lane });
    checkMaySet(actor, wanted.owner);
    if (this.#parts.catalogue.find(wanted.owner.teamId, untagged(wanted.owner.template))?.gpu)
      throw invalid(`The template "${wanted.owner.template}" needs a GPU, and no card waits in a pool.`);
    this.#checkAllowed(wanted);
    if (!this.#settingAt(wanted) && countOf(this.#settings.all(), wanted.owner) >= MAX_POOLS_PER_TEAM)
      throw invalid(`A team may set ${MAX_POOLS_PER_TEAM} pools. Unset one.`);
    const origin = await sources.resolve(actor.teamId, reference, {
      signal: this.#closing.signal,
      lane,
      by: actor.by,
    });
    const { owner } = origin;
    const place = this.#placeOf({ owner, lane });
    await this.#turns
      .take(nameOf(owner), async () => {
        await this.#settingTurns.take(nameOf(owner), () =>
          this.#settings.replace(actor, this.#settingsAt(place), { owner, lane, sizing }),
        );
        this.#order(origin, await layers.imageOf(origin.stack), place.lane, false);
      })
      .finally(origin.release);
    // It may have been built again meanwhile.
    void this.#refresh(owner);
    return this.#reportOf(place) ?? this.#waitingReport(place, { sizing });
  }

  /** The template goes back to the pool that it would have unasked. It need not exist any more. */
  async unset(actor: Actor, reference: string, lane: string | undefined): Promise<void> {
    const { sources, host } = this.#parts;
    const owner = await sources.ownerOf(actor.teamId, reference);
    checkMaySet(actor, owner);
    const place = this.#placeOf({ owner, lane });
    knownLane(host, place.lane);
    await this.#settingTurns.take(nameOf(owner), async () => {
      const old = this.#settingsAt(place);
      if (old.length === 0) return;
      await this.#settings.replace(actor, old, { owner, lane });
      this.#remove(place);
    });
    if (isBase(owner)) await this.#refresh(owner);
  }

  /** For a team that is being deleted. */
  async forget(teamId: string): Promise<void> {
    const { host } = this.#parts;
    for (const { name } of host.lanes()) host.pools.remove(`${name}/tenant/${teamId}`);
    for (const place of this.#pooled.values()) if (place.owner.teamId === teamId) this.#remove(place);
    for (const { owner } of this.#settings.all())
      if (owner.teamId === teamId) await this.#settings.forget(owner);
  }

  /** The team's own, and those of the built-in templates. */
  list(teamId: string): WarmReport[] {
    const places = [...this.#pooled.values(), ...this.#settings.all()]
      .filter(({ owner }) => owner.teamId === teamId || owner.teamId === "")
      .map((each) => this.#placeOf(each));
    return [...new Map(places.map((place) => [keyOf(place), place])).values()].flatMap(
      (place) => this.#reportOf(place) ?? [],
    );
  }

  baseReport(): WarmReport | undefined {
    return this.#reportOf(this.#placeOf({ owner: BASE }));
  }

  /** With no lane, it is the one that the owner's creates get if they name none. */
  #placeOf({ owner, lane }: { owner: Owner; lane?: string | undefined }): Place {
    const { host, catalogue, templates } = this.#parts;
    const { teamId, template } = owner;
    if (lane !== undefined) return { owner, lane };
    if (teamId === "") return { owner, lane: templates.laneOf(template) ?? host.lanes()[0]!.name };
    return {
      owner,
      lane: catalogue.find(teamId, untagged(template))?.lane ?? usualLane(this.#parts, teamId),
    };
  }

  /** There are two if a default has moved to a lane that had a setting of its own. */
  #settingsAt({ owner, lane }: Place): PoolSetting[] {
    return this.#settings.of(owner).filter((setting) => this.#placeOf(setting).lane === lane);
  }

  #settingAt(place: Place): PoolSetting | undefined {
    const settings = this.#settingsAt(place);
    return settings.find(({ lane }) => lane !== undefined) ?? settings[0];
  }

  #lanesOf(owner: Owner): Set<string> {
    const pooled = this.#parts.host
      .lanes()
      .filter(({ name }) => this.#pooled.has(keyOf({ owner, lane: name })));
    const set = this.#settings.of(owner).map((setting) => this.#placeOf(setting).lane);
    return new Set([...pooled.map(({ name }) => name), ...set]);
  }

  /** A pool runs its owner's start command. One of a built-in template runs no team's code. */
  #checkAllowed({ owner: { teamId }, lane }: Place): void {
    checkLasting(this.#parts.host, lane);
    if (teamId === "") return;
    checkMayChoose(this.#parts, teamId, lane);
    this.#parts.admission.checkMayRun(teamId);
  }

  #obstacleAt(place: Place): string | undefined {
    try {
      this.#checkAllowed(place);
      findLane(this.#parts.host, place.lane);
      return undefined;
    } catch (error) {
      return messageOf(error);
    }
  }

  #reportOf(place: Place): WarmReport | undefined {
    const [report, set] = [this.#parts.host.pools.report(keyOf(place)), this.#settingAt(place)];
    if (!report) return set && this.#waitingReport(place, set);
    return { ...report, template: place.owner.template, lane: place.lane, isSet: set !== undefined };
  }

  #waitingReport(place: Place, { sizing, problem }: Pick<PoolSetting, "sizing" | "problem">): WarmReport {
    const empty = { size: 0, ready: 0, hits: 0, misses: 0, memoryMiB: 0 };
    return {
      ...sizing,
      ...empty,
      template: place.owner.template,
      lane: place.lane,
      isSet: true,
      problem: this.#obstacleAt(place) ?? problem ?? "Its template is not ready yet.",
    };
  }

  #unaskedSizingOf({ owner, kind }: Origin, lane: string): Sizing | undefined {
    const { poolSize } = this.#parts;
    if (isBase(owner) && lane === this.#placeOf({ owner }).lane)
      return { ...ON_DEMAND, min: poolSize, max: poolSize };
    return poolSize > 0 && kind !== "image" ? ON_DEMAND : undefined;
  }

  /** The caller must be using the origin's layers. */
  #order(origin: Origin, image: Image, lane: string, isExpected: boolean): void {
    const { host, layers } = this.#parts;
    const { owner, stack } = origin;
    const place = { owner, lane };
    const sizing = this.#settingAt(place)?.sizing ?? this.#unaskedSizingOf(origin, lane);
    // Cards are lent to no sandbox that has no owner yet.
    if (!sizing || origin.gpu || this.#obstacleAt(place)) return this.#remove(place);
    if (!origin.isCurrent()) return;
    const old = this.#pooled.get(keyOf(place));
    if (!old && sizing === ON_DEMAND && countOf(this.#pooled.values(), owner) >= MAX_POOLS_PER_TEAM) return;
    const release = layers.use(layersOf(stack));
    this.#pooled.set(keyOf(place), { ...place, imageId: stack.imageId, release });
    host.pools.set(keyOf(place), {
      owner: owner.teamId,
      placement: { lane, image, resources: { ...knownLane(host, lane).limits.default, ...origin.resources } },
      sizing: this.#withinQuota(owner, sizing),
      isExpected,
      onUnused: sizing === ON_DEMAND ? () => this.#remove(place) : undefined,
    });
    old?.release();
  }

  /** A pool is not metered, so it must not be a way to run more than the team may. */
  #withinQuota({ teamId }: Owner, sizing: Sizing): Sizing {
    const most = (teamId === "" ? undefined : this.#parts.teams.get(teamId).quotas.sandboxes) ?? Infinity;
    return { ...sizing, min: Math.min(sizing.min, most), max: Math.min(sizing.max, most) };
  }

  #remove(place: Place): void {
    const key = keyOf(place);
    this.#parts.host.pools.remove(key);
    this.#pooled.get(key)?.release();
    this.#pooled.delete(key);
  }

  /** A build with a start command is likely to be used next, and slow to start. */
  #followTemplate({ teamId, name }: Template, [tag]: string[]): void {
    this.#follow((owner) => owner.teamId === teamId && untagged(owner.template) === name);
    if (tag !== undefined) void this.#refresh({ teamId, template: withTag(name, tag) }, { isNew: true });
  }

  /** A pool goes at once if its lane has become too weak, or if only past creates asked for that lane. */
  #follow(isAffected: (owner: Owner) => boolean): void {
    const pools = [...this.#pooled.values()].filter(({ owner }) => isAffected(owner));
    for (const pooled of pools) {
      const isWanted = this.#settingAt(pooled) || pooled.lane === this.#placeOf({ owner: pooled.owner }).lane;
      if (!isWanted || this.#obstacleAt(pooled)) this.#remove(pooled);
    }
    const owners = [...pools, ...this.#settings.all()].map(({ owner }) => owner).filter(isAffected);
    for (const owner of new Map(owners.map((each) => [nameOf(each), each])).values())
      void this.#refresh(owner);
  }

  /** Gives the owner's pools the image that its name stands for now. Never rejects. */
  async #refresh(owner: Owner, { isNew = false } = {}): Promise<void> {
    const { sources, layers, log } = this.#parts;
    const { teamId, template } = owner;
    const isImage = template.includes("/");
    const refresh = async (): Promise<void> => {
      const [setting] = this.#settings.of(owner);
      if ((isImage && !setting) || this.#parts.admission.isOutOfBounds(teamId)) return;
      const waiting = { signal: this.#closing.signal, report: () => undefined, lane: setting?.lane };
      const origin = await (isImage
        ? sources.resolve(teamId, template, waiting)
        : sources.findTemplate(teamId, template, waiting).catch((error: unknown) => {
            if (!hasCode(error, "not_found")) throw error;
          }));
      try {
        if (origin?.owner.teamId !== teamId) {
          for (const lane of this.#lanesOf(owner)) this.#remove({ owner, lane });
          await this.#settings.forget(owner);
        } else if (!isNew || origin.stack.custom?.start) {
          const image = await layers.imageOf(origin.stack);
          const lanes = isNew ? new Set<string>() : this.#lanesOf(owner);
          if (isNew || isBase(owner)) lanes.add(this.#placeOf({ owner }).lane);
          for (const lane of lanes) this.#order(origin, image, lane, isNew);
        }
      } finally {
        origin?.release();
      }
    };
    await this.#turns.take(nameOf(owner), refresh).catch((error: unknown) => {
      if (this.#closing.signal.aborted) return;
      log.warn({ template, reason: messageOf(error) }, "could not start a pool");
      for (const setting of this.#settings.of(owner)) setting.problem = messageOf(error);
      this.#retryLater(owner);
    });
  }

  #retryLater(owner: Owner): void {
    if (this.#retrying.has(nameOf(owner))) return;
    this.#retrying.add(nameOf(owner));
    setTimeout(() => {
      this.#retrying.delete(nameOf(owner));
      if (this.#settings.of(owner).length > 0) void this.#refresh(owner);
    }, RETRY_MS).unref();
  }
}

export function keyOf({ owner, lane }: Place): string {
  return `${lane}/${nameOf(owner)}`;
}

function isBase(owner: Owner): boolean {
  return nameOf(owner) === nameOf(BASE);
}

function untagged(template: string): string {
  return template.split(":")[0]!;
}

function countOf(pools: Iterable<{ owner: Owner }>, { teamId }: Owner): number {
  return [...pools].filter(({ owner }) => owner.teamId === teamId).length;
}

function checkMaySet(actor: Actor, owner: Owner): void {
  if (isOperator(actor) || owner.teamId === actor.teamId) return;
  throw new GloveboxError(
    "permission_denied",
    `Other teams share the pool of "${owner.template}". Run "glovebox warm" on the server's host, or build a template on it.`,
  );
}
