/** Which templates have a pool: those that someone has set one for, and for a while each that is built or used. */
import type { Compilable } from "kysely";
import type { Logger } from "pino";
import { GloveboxError, hasCode, invalid, messageOf } from "../errors.ts";
import type { Release } from "../holds.ts";
import type { Sizing } from "../host/demand.ts";
import type { Host } from "../host/host.ts";
import type { PoolReport } from "../host/pool.ts";
import type { Image } from "../images/image.ts";
import type { Layers } from "../layers/layers.ts";
import { layersOf } from "../layers/stack.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Store } from "../store/store.ts";
import type { Actor } from "../teams/policies.ts";
import { Turns } from "../turns.ts";
import type { Catalogue, Template } from "./catalogue.ts";
import { withTag } from "./names.ts";
import type { Origin, Sources } from "./sources.ts";

export const DEFAULT_IDLE_MS = 5 * 60_000;

const ON_DEMAND: Sizing = { min: 0, max: 4, idleMs: DEFAULT_IDLE_MS };
const BASE: Owner = { teamId: "", template: "base" };
const RETRY_MS = 60_000;
const MAX_POOLS_PER_TEAM = 256;

type Owner = Origin["owner"];

export interface WarmReport extends PoolReport {
  template: string;
  /** False for one that lasts only while it is used. */
  isSet: boolean;
}

interface Parts {
  host: Host;
  sources: Sources;
  catalogue: Catalogue;
  layers: Layers;
  store: Store;
  ledger: Ledger;
  /** For `base`, unless its pool has been set. With 0, no template gets a pool unasked. */
  poolSize: number;
  log: Logger;
}

export class Warmth {
  readonly #parts: Parts;
  readonly #settings = new Map<string, { owner: Owner; sizing: Sizing; problem?: string }>();
  readonly #pooled = new Map<string, { owner: Owner; imageId: string; release: Release }>();
  readonly #turns = new Turns<string>();
  readonly #closing = new AbortController();

  constructor(parts: Parts) {
    this.#parts = parts;
    parts.catalogue.on("change", (template, tags) => this.#follow(template, tags));
  }

  /** Call once the host has taken its sandboxes back. */
  async start(): Promise<void> {
    const { store } = this.#parts;
    for (const row of await store.read(store.sql.selectFrom("pools").selectAll())) {
      const owner = { teamId: row.team_id, template: row.template };
      this.#settings.set(nameOf(owner), { owner, sizing: JSON.parse(row.sizing) as Sizing });
    }
    await this.#refresh(BASE);
    for (const { owner } of this.#settings.values()) void this.#refresh(owner);
  }

  close(): void {
    this.#closing.abort();
  }

  /** Call before a sandbox is started from it. An image is mostly used once, so that gets no pool unasked. */
  noteUse(origin: Origin, image: Image): void {
    const pooled = this.#pooled.get(nameOf(origin.owner));
    if (pooled?.imageId === origin.stack.imageId || (!pooled && origin.kind === "image")) return;
    this.#order(origin, image, false);
  }

  /** A pool of an image follows its tag. */
  async notePull(origin: Origin): Promise<void> {
    this.noteUse(origin, await this.#parts.layers.imageOf(origin.stack));
  }

  async set(actor: Actor, reference: string, sizing: Sizing): Promise<WarmReport | undefined> {
    const { sources, layers } = this.#parts;
    const wanted = await sources.ownerOf(actor.teamId, reference);
    checkMaySet(actor, wanted);
    if (!this.#settings.has(nameOf(wanted)) && countOf(this.#settings, wanted.teamId) >= MAX_POOLS_PER_TEAM)
      throw invalid(`A team may set ${MAX_POOLS_PER_TEAM} pools. Unset one.`);
    const origin = await sources.resolve(actor.teamId, reference, { signal: this.#closing.signal });
    const { owner } = origin;
    await this.#turns
      .take(nameOf(owner), async () => {
        await this.#record(actor, owner, sizing);
        this.#order(origin, await layers.imageOf(origin.stack), false);
      })
      .finally(origin.release);
    // It may have been built again meanwhile.
    void this.#refresh(owner);
    return this.#reportOf(owner);
  }

  /** The template goes back to the pool that it would have unasked. It need not exist any more. */
  async unset(actor: Actor, reference: string): Promise<void> {
    const owner = await this.#parts.sources.ownerOf(actor.teamId, reference);
    checkMaySet(actor, owner);
    if (!this.#settings.has(nameOf(owner))) return;
    await this.#record(actor, owner, undefined);
    this.#remove(nameOf(owner));
    if (nameOf(owner) === nameOf(BASE)) await this.#refresh(owner);
  }

  /** The team's own, and those of the built-in templates. */
  list(teamId: string): WarmReport[] {
    return [...new Map<string, { owner: Owner }>([...this.#pooled, ...this.#settings]).values()].flatMap(
      ({ owner }) => (owner.teamId === teamId || owner.teamId === "" ? (this.#reportOf(owner) ?? []) : []),
    );
  }

  baseReport(): WarmReport | undefined {
    return this.#reportOf(BASE);
  }

  async #record({ teamId }: Actor, owner: Owner, sizing: Sizing | undefined): Promise<void> {
    const { store, ledger } = this.#parts;
    const row = { team_id: owner.teamId, template: owner.template, sizing: JSON.stringify(sizing) };
    await ledger.commit(
      { teamId, type: "pool.set", data: { template: owner.template, sizing } },
      this.#deletionOf(owner),
      ...(sizing ? [store.insert("pools", row)] : []),
    );
    if (sizing) this.#settings.set(nameOf(owner), { owner, sizing });
    else this.#settings.delete(nameOf(owner));
  }

  #reportOf(owner: Owner): WarmReport | undefined {
    const [name, { template }] = [nameOf(owner), owner];
    const [report, set] = [this.#parts.host.pools.report(name), this.#settings.get(name)];
    if (report) return { ...report, template, isSet: set !== undefined };
    const empty = { size: 0, ready: 0, hits: 0, misses: 0, memoryMiB: 0 };
    return (
      set && {
        ...set.sizing,
        ...empty,
        template,
        isSet: true,
        problem: set.problem ?? "Its template is not ready yet.",
      }
    );
  }

  #sizingOf({ owner, kind }: Origin): Sizing | undefined {
    const { poolSize } = this.#parts;
    const set = this.#settings.get(nameOf(owner))?.sizing;
    if (set) return set;
    if (nameOf(owner) === nameOf(BASE)) return { ...ON_DEMAND, min: poolSize, max: poolSize };
    return poolSize > 0 && kind !== "image" ? ON_DEMAND : undefined;
  }

  /** The caller must be using the origin's layers. */
  #order(origin: Origin, image: Image, isExpected: boolean): void {
    const { host, layers } = this.#parts;
    const { owner, stack } = origin;
    const [name, sizing, lane] = [nameOf(owner), this.#sizingOf(origin), host.lanes()[0]!];
    if (!sizing || !lane.available) return this.#remove(name);
    if (!origin.isCurrent()) return;
    const old = this.#pooled.get(name);
    if (!old && sizing === ON_DEMAND && countOf(this.#pooled, owner.teamId) >= MAX_POOLS_PER_TEAM) return;
    this.#pooled.set(name, { owner, imageId: stack.imageId, release: layers.use(layersOf(stack)) });
    host.pools.set(name, {
      owner: owner.teamId,
      placement: { lane: lane.name, image, resources: { ...lane.limits.default, ...origin.resources } },
      sizing,
      isExpected,
      onUnused: sizing === ON_DEMAND ? () => this.#remove(name) : undefined,
    });
    old?.release();
  }

  #remove(name: string): void {
    this.#parts.host.pools.remove(name);
    this.#pooled.get(name)?.release();
    this.#pooled.delete(name);
  }

  /** A build with a start command is likely to be used next, and slow to start. */
  #follow({ teamId, name }: Template, tags: string[]): void {
    const owners = [...this.#settings.values(), ...this.#pooled.values()]
      .map(({ owner }) => owner)
      .filter((owner) => owner.teamId === teamId && owner.template.split(":")[0] === name);
    const [tagged] = tags.map((tag) => ({ teamId, template: withTag(name, tag) }));
    for (const owner of owners) void this.#refresh(owner);
    if (tagged) void this.#refresh(tagged, { onlyIfSlow: true });
  }

  /** Gives the pool the image that its name stands for now. Never rejects. */
  async #refresh(owner: Owner, { onlyIfSlow = false } = {}): Promise<void> {
    const { sources, layers, store, log } = this.#parts;
    const { teamId, template } = owner;
    const name = nameOf(owner);
    const waiting = { signal: this.#closing.signal, report: () => undefined };
    const isImage = template.includes("/");
    const refresh = async (): Promise<void> => {
      if (isImage && !this.#settings.has(name)) return;
      const origin = await (isImage
        ? sources.resolve(teamId, template, waiting)
        : sources.findTemplate(teamId, template, waiting).catch((error: unknown) => {
            if (!hasCode(error, "not_found")) throw error;
          }));
      try {
        if (origin?.owner.teamId !== teamId) {
          this.#remove(name);
          if (this.#settings.delete(name)) await store.write(this.#deletionOf(owner));
        } else if (!onlyIfSlow || origin.stack.custom?.start) {
          this.#order(origin, await layers.imageOf(origin.stack), onlyIfSlow);
        }
      } finally {
        origin?.release();
      }
    };
    await this.#turns.take(name, refresh).catch((error: unknown) => {
      if (this.#closing.signal.aborted) return;
      log.warn({ template, reason: messageOf(error) }, "could not start a pool");
      const set = this.#settings.get(name);
      if (set) set.problem = messageOf(error);
      setTimeout(() => this.#settings.has(name) && void this.#refresh(owner), RETRY_MS).unref();
    });
  }

  #deletionOf({ teamId, template }: Owner): Compilable {
    return this.#parts.store.sql
      .deleteFrom("pools")
      .where("team_id", "=", teamId)
      .where("template", "=", template);
  }
}

function nameOf({ teamId, template }: Owner): string {
  return `${teamId}/${template}`;
}

function countOf(pools: Map<string, { owner: Owner }>, teamId: string): number {
  return [...pools.values()].filter(({ owner }) => owner.teamId === teamId).length;
}

function checkMaySet({ teamId, isOperator }: Actor, owner: Owner): void {
  if (isOperator || owner.teamId === teamId) return;
  throw new GloveboxError(
    "permission_denied",
    `Other teams share the pool of "${owner.template}". Run "glovebox warm" on the server's host, or build a template on it.`,
  );
}
