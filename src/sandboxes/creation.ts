/** Makes new sandboxes, from a template, a snapshot or a fork's seed. */
import { EventEmitter } from "node:events";
import { ALL_TRAFFIC } from "../e2b-constants.ts";
import { GloveboxError, invalid } from "../errors.ts";
import type { Release } from "../holds.ts";
import type { Placement, Started } from "../host/host.ts";
import type { GpuRequest } from "../lanes/gpus.ts";
import type { Actor } from "../teams/actor.ts";
import { checkMayRun, chooseSandboxLane, knownLane } from "../templates/lane-choice.ts";
import type { Origin } from "../templates/sources.ts";
import { Turns } from "../turns.ts";
import type { Entry } from "../usage/admission.ts";
import type { Reservation } from "../usage/shape.ts";
import type { WantedMount } from "../volumes/volumes.ts";
import { checkSuits, needsLinux } from "./abilities.ts";
import { newAccessToken } from "./access-token.ts";
import { checkAgrees } from "./agreement.ts";
import { denialsOf } from "./charters.ts";
import { defaultsOf } from "./defaults.ts";
import { originOf } from "./origin.ts";
import type { Network } from "./network.ts";
import { checkLifetime, endWithinQuota } from "./lifetime.ts";
import { checkEgress, openUp, reserveCpu } from "./opening.ts";
import type { Context } from "./parts.ts";
import type { Pauses } from "./pauses.ts";
import { fitGpus, fitReservation, fitResources } from "./placement.ts";
import type { Idempotency } from "./records.ts";
import {
  layersOfSeed,
  type Lifecycle,
  NEVER,
  type Sandbox,
  type Seed,
  type Service,
  type WantedResources,
} from "./sandbox.ts";
import { chooseMemory, offerFiles } from "./seed-memory.ts";
import type { Snapshot } from "./snapshots.ts";
import { type Supervision, withServices } from "./supervision.ts";
import { templateNamesOf } from "./template-names.ts";

export interface CreateRequest {
  /** A template, a snapshot or an image. */
  template: string;
  /** The id of the sandbox that it is a fork of. */
  forkOf?: string | undefined;
  name?: string | undefined;
  lane?: string | undefined;
  region?: string | undefined;
  gpu?: GpuRequest | undefined;
  /** Whether it may leave a lane that has no processes, when it needs them. */
  mayBePromoted?: boolean | undefined;
  resources: WantedResources;
  reservation?: Reservation | undefined;
  /** How long it may wait for room. */
  waitMs: number;
  /** True insists on a snapshot's memory, and false starts from its files. Absent means the memory, if it suits the rest. */
  memory?: boolean | undefined;
  lifecycle: Lifecycle;
  metadata: Record<string, string>;
  env: Record<string, string>;
  /** What it leaves out, a snapshot's sandbox inherits. */
  network: Network;
  services: Service[];
  volumes: WantedMount[];
}

export interface Created {
  sandbox: Sandbox;
  /** False if a sandbox with the request's name was there already. */
  isNew: boolean;
  /** Only for the call that started it. */
  birth?: Birth;
}

/** How a sandbox came to be. The times are those of `performance.now`. */
export interface Birth {
  isFromPool: boolean;
  queuedAt: number;
  admittedAt: number;
  bootedAt: number;
}

interface Circumstances {
  by: string;
  seed?: Seed;
  idempotency?: Idempotency;
  signal?: AbortSignal | undefined;
}

export class Creation extends EventEmitter<{ born: [Sandbox, Birth] }> {
  readonly #context: Context;
  readonly #pauses: Pauses;
  readonly #supervision: Supervision;
  readonly #turns = new Turns<string>();

  constructor(context: Context, pauses: Pauses, supervision: Supervision) {
    super();
    this.#context = context;
    this.#pauses = pauses;
    this.#supervision = supervision;
  }

  /** If `signal` is aborted, no one could find a sandbox that has no name, so it is ended. */
  create({ teamId, by }: Actor, request: CreateRequest, signal?: AbortSignal, seed?: Seed): Promise<Created> {
    return this.#context.roster.track(async () => {
      const created = await this.#findOrMake(teamId, request, { by, signal, ...(seed && { seed }) });
      if (signal?.aborted && !request.name) await this.#context.end(created.sandbox.id, "abandoned");
      return created;
    });
  }

  /** A repeat of `key` gets the first call's sandbox, and waits for it if need be. */
  createOnce({ teamId, by }: Actor, request: CreateRequest, idempotency: Idempotency): Promise<Created> {
    const { roster, records } = this.#context;
    return roster.track(() =>
      this.#turns.take(`${teamId}/key/${idempotency.key}`, async () => {
        const first = await records.findByIdempotencyKey(teamId, idempotency.key);
        if (!first) return this.#findOrMake(teamId, request, { by, idempotency });
        if (first.requestSha256 === idempotency.requestSha256) return { sandbox: first.sandbox, isNew: true };
        throw new GloveboxError(
          "idempotency_request_mismatch",
          "This idempotency key was first used with other parameters. Use a new key for a new request.",
        );
      }),
    );
  }

  async #findOrMake(teamId: string, request: CreateRequest, circumstances: Circumstances): Promise<Created> {
    const { name } = request;
    const make = (): Promise<Created> => this.#make(teamId, request, circumstances);
    if (!name) return make();
    const { roster } = this.#context;
    return this.#turns.take(`${teamId}/name/${name}`, async () => {
      const existing = roster.findNamed(teamId, name);
      if (!existing) return make();
      checkAgrees(this.#context, existing, request);
      checkMayRun(this.#context, existing);
      try {
        const { sandbox } = await this.#pauses.connect(
          existing,
          circumstances.by,
          request.lifecycle.timeoutMs,
        );
        return { sandbox, isNew: false };
      } catch (error) {
        if (roster.find(existing.id)) throw error;
        return make();
      }
    });
  }

  async #make(teamId: string, request: CreateRequest, circumstances: Circumstances): Promise<Created> {
    const { snapshots, layers, volumes } = this.#context;
    const snapshot = circumstances.seed ? undefined : snapshots.find(teamId, request.template);
    const given = circumstances.seed ?? snapshot?.seed;
    const origin = await originOf(this.#context, teamId, request, { ...circumstances, hasSeed: !!given });
    const seed = given ?? seedOfOrigin(origin!);
    const releases = [layers.use(layersOfSeed(seed))];
    origin?.release();
    try {
      const mounts = volumes.resolve(teamId, request.volumes);
      releases.push(volumes.hold(mounts));
      const sandboxId = snapshot?.sandboxId ?? request.forkOf;
      const parent = given && { sandboxId, snapshotId: snapshot?.id };
      const fields = { volumes: mounts, snapshot: snapshot && request.template, parent };
      return await this.#grow(teamId, request, seed, fields, { ...circumstances, origin, source: snapshot });
    } finally {
      for (const release of releases) release();
    }
  }

  async #grow(
    teamId: string,
    request: CreateRequest,
    seed: Seed,
    fields: Pick<Sandbox, "volumes" | "snapshot" | "parent">,
    {
      by,
      idempotency,
      signal,
      origin,
      source,
    }: Circumstances & { origin?: Origin | undefined; source?: Snapshot | undefined },
  ): Promise<Created> {
    const context = this.#context;
    const { host, layers, volumes, records, charters, roster, metering } = context;
    const { template } = seed;
    const { name, metadata, lifecycle } = request;
    if (request.region !== undefined && request.region !== context.site?.region)
      throw invalid(`There is no region "${request.region}" here. Leave glovebox.region out.`);
    const asked = fitGpus(request.gpu, origin?.gpu);
    const named = { request: request.lane, snapshot: seed.lane, template: origin?.lane };
    const lane = chooseSandboxLane(context, teamId, named, asked);
    const gpu = asked ?? (lane.gpuModels && { count: 1 });
    const placed = { teamId, lane: lane.name };
    // An imported snapshot may name any lane.
    if (lane.languages && !origin) throw needsLinux(context, placed, "start from a snapshot", "Name a lane");
    const promotion = request.mayBePromoted && lane.languages ? { resources: request.resources } : undefined;
    if (promotion) {
      const basis = knownLane(host, lane.basis!);
      fitResources(basis, basis.limits.default, promotion.resources);
    }
    const resources = fitResources(
      lane,
      { ...lane.limits.default, ...origin?.resources, ...seed.resources },
      request.resources,
    );
    checkSuits(context, placed, request, resources);
    const reservation = fitReservation(lane, resources, request.reservation);
    if (!lifecycle.isPersistent) checkLifetime(context, placed, lifecycle.timeoutMs);
    const memory = chooseMemory(seed, request, { lane: lane.name, resources });
    const stack = memory?.stack ?? seed.stack;
    const services = withServices(seed.services, request.services);
    const { env, secretIds } = charters.grantSecrets(teamId, request.env);
    const { allowOut, denyOut } = request.network;
    const network: Network = {
      ...seed.network,
      // An empty allowlist closes the network only while it stands alone.
      ...(allowOut?.length &&
        seed.network.allowOut?.length === 0 && { denyOut: seed.network.denyOut ?? [ALL_TRAFFIC] }),
      ...defined(request.network),
      // A create that closes the network must not get a snapshot's exceptions.
      ...(denialsOf(request.network).includes(ALL_TRAFFIC) && { allowOut, denyOut }),
      ...(seed.network.limits && {
        limits: { ...seed.network.limits, ...defined(request.network.limits ?? {}) },
      }),
      secretIds: union(seed.network.secretIds, secretIds),
      templatePolicies: union(
        seed.network.templatePolicies,
        charters.policiesOfTemplates(teamId, templateNamesOf(seed)),
      ),
    };
    await checkEgress(context, teamId, network);
    const image = await layers.imageOf(stack);
    const mounts = volumes.mountsOf(fields.volumes);
    const placement = {
      lane: lane.name,
      image,
      resources,
      mounts,
      isDurable: lifecycle.isPersistent,
      memory: memory && (await layers.memoryIn(memory.layer).catch(offerFiles("create"))),
      gpu,
      tenant: lane.languages && teamId,
    };
    if (placement.tenant) context.warmth.noteTenantsUse(teamId, placement);
    else if (origin && !gpu) context.warmth.noteUse(origin, image, lane.name);
    const shape = { state: "running", resources, reservation, gpuCount: gpu?.count } as const;
    const check = (): void => {
      context.keys.checkMayAct(teamId, by);
      checkMayRun(context, placed);
      if (source) context.snapshots.checkExists(source);
    };
    const { id, gpus, birth, release } = await this.#start(placement, {
      teamId,
      shape,
      gpu: gpu && { ...gpu, lane: lane.name },
      waitMs: request.waitMs,
      signal,
      check,
    });
    const startedAt = Date.now();
    const sandbox: Sandbox = {
      ...fields,
      id,
      teamId,
      name,
      state: "running",
      template,
      beganWithMemory: memory && true,
      stack,
      disk: 0,
      region: request.region,
      lane: lane.name,
      resources,
      reservation,
      gpus,
      promotion,
      accessToken: newAccessToken(id),
      createdBy: by,
      holders: [by],
      metadata,
      defaults: defaultsOf(host, lane, image, { ...seed.env, ...env }, gpus),
      network,
      lifecycle,
      services,
      startedAt,
      runningSince: startedAt,
      endAt: endWithinQuota(
        context,
        { ...placed, runningSince: startedAt },
        lifecycle.isPersistent ? NEVER : startedAt + lifecycle.timeoutMs,
      ),
    };
    const written = records.insert(
      sandbox,
      idempotency,
      metering.open(sandbox, shape),
      ...volumes.checksOf(fields.volumes),
    );
    // No one knows the id yet, but a loss that the host reports meanwhile must find the sandbox.
    const open = async (): Promise<void> => {
      roster.publish(sandbox);
      release();
      openUp(context, sandbox, 0);
      await reserveCpu(context, sandbox);
      // A list shows it already, so a pause could come before its services have started.
      if (services.length > 0)
        await roster.inTurn(sandbox, by, (current) =>
          this.#supervision.startAll(current, memory && seed.services),
        );
    };
    let isRefused = false;
    written.catch(() => (isRefused = true));
    await Promise.all([written, open()]).catch(async (error: unknown) => {
      const ending = isRefused ? roster.discard(id, () => host.destroy(id)) : context.end(id, "abandoned");
      await ending.catch(() => undefined);
      throw error;
    });
    this.emit("born", sandbox, birth);
    return { sandbox, isNew: true, birth };
  }

  /** The caller must release the claim. A key or a snapshot that is revoked during the boot still stops it. */
  async #start(
    placement: Placement,
    entry: Omit<Entry<Started>, "start"> & { check: () => void },
  ): Promise<Pick<Started, "id" | "gpus"> & { birth: Birth; release: Release }> {
    const { host, admission } = this.#context;
    const queuedAt = performance.now();
    let admittedAt = queuedAt;
    const start = (): Promise<Started> => {
      admittedAt = performance.now();
      return host.start(placement, entry.signal).catch(offerFiles("create"));
    };
    const {
      started: { id, gpus, isFromPool },
      release,
    } = await admission.enter({ ...entry, start });
    try {
      entry.check();
    } catch (error) {
      await host.destroy(id).finally(release);
      throw error;
    }
    return { id, gpus, release, birth: { isFromPool, queuedAt, admittedAt, bootedAt: performance.now() } };
  }
}

function seedOfOrigin({ template, stack }: Origin): Seed {
  return { template, stack, env: {}, network: {}, services: [] };
}

function defined<T extends object>(fields: T): Partial<T> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Partial<T>;
}

function union(a: string[] = [], b: string[] = []): string[] | undefined {
  return a.length + b.length > 0 ? [...new Set([...a, ...b])] : undefined;
}
