/** Makes new sandboxes, from a template, a snapshot or a fork's seed. */
import { isDeepStrictEqual } from "node:util";
import { GloveboxError } from "../errors.ts";
import type { Origin } from "../templates/sources.ts";
import { Turns } from "../turns.ts";
import type { WantedMount } from "../volumes/volumes.ts";
import { newAccessToken } from "./access-token.ts";
import type { Network } from "./network.ts";
import { checkEgress, openGate } from "./opening.ts";
import type { Context } from "./parts.ts";
import type { Pauses } from "./pauses.ts";
import {
  checkMayRun,
  chooseLane,
  fitResources,
  templateNameOf,
  templateNamesOf,
  type WantedResources,
} from "./placement.ts";
import type { Idempotency } from "./records.ts";
import { layersOfSeed, type Lifecycle, NEVER, type Sandbox, type Seed, type Service } from "./sandbox.ts";
import { chooseMemory, offerFiles } from "./seed-memory.ts";
import { type Supervision, withServices } from "./supervision.ts";

/** Metadata that stands for a field. */
const OPTION_KEY = /^\s*glovebox\./i;

export interface CreateRequest {
  /** A template, a snapshot or an image. */
  template: string;
  name?: string | undefined;
  lane?: string | undefined;
  resources: WantedResources;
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
}

interface Circumstances {
  seed?: Seed;
  idempotency?: Idempotency;
  signal?: AbortSignal | undefined;
}

export class Creation {
  readonly #context: Context;
  readonly #pauses: Pauses;
  readonly #supervision: Supervision;
  readonly #turns = new Turns<string>();

  constructor(context: Context, pauses: Pauses, supervision: Supervision) {
    this.#context = context;
    this.#pauses = pauses;
    this.#supervision = supervision;
  }

  /** If `signal` is aborted, no one could find a sandbox that has no name, so it is ended. */
  create(teamId: string, request: CreateRequest, signal?: AbortSignal, seed?: Seed): Promise<Created> {
    return this.#context.roster.track(async () => {
      const created = await this.#findOrMake(teamId, request, { signal, ...(seed && { seed }) });
      if (signal?.aborted && !request.name) await this.#context.end(created.sandbox.id, "abandoned");
      return created;
    });
  }

  /** A repeat of `key` gets the first call's sandbox, and waits for it if need be. */
  createOnce(teamId: string, request: CreateRequest, idempotency: Idempotency): Promise<Created> {
    const { roster, records } = this.#context;
    return roster.track(() =>
      this.#turns.take(`${teamId}/key/${idempotency.key}`, async () => {
        const first = await records.findByIdempotencyKey(teamId, idempotency.key);
        if (!first) return this.#findOrMake(teamId, request, { idempotency });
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
    const make = async (): Promise<Created> => ({
      sandbox: await this.#make(teamId, request, circumstances),
      isNew: true,
    });
    if (!name) return make();
    const { roster } = this.#context;
    return this.#turns.take(`${teamId}/name/${name}`, async () => {
      const existing = roster.findNamed(teamId, name);
      if (!existing) return make();
      this.#checkFits(existing, request);
      checkMayRun(this.#context, existing);
      try {
        const { sandbox } = await this.#pauses.connect(existing, request.lifecycle.timeoutMs);
        return { sandbox, isNew: false };
      } catch (error) {
        if (roster.find(existing.id)) throw error;
        return make();
      }
    });
  }

  /** The caller must not get a sandbox with fewer limits, or other settings, than it asked for. */
  #checkFits(existing: Sandbox, request: CreateRequest): void {
    const { charters, volumes, sources } = this.#context;
    const { teamId, lifecycle } = existing;
    const has = (actual: object, wanted: object): boolean =>
      Object.entries(asStored(wanted)).every(([key, value]) =>
        isDeepStrictEqual(Reflect.get(asStored(actual), key), value),
      );
    const isOpenAsAsked =
      request.network.allowInternetAccess === true && existing.network.allowInternetAccess !== false;
    // An allow rule beats a deny rule, so one that was not asked for would undo what was.
    const isClosing = request.network.allowInternetAccess === false || !!request.network.denyOut?.length;
    const allowsNoMore = (existing.network.allowOut ?? []).every((rule) =>
      request.network.allowOut?.includes(rule),
    );
    const agreements = {
      template:
        existing.template === templateNameOf(sources.nameOf(teamId, request.template)) ||
        templateNameOf(existing.snapshot ?? "") === templateNameOf(request.template),
      lane: has(existing, { lane: request.lane }),
      memory: request.memory === undefined || request.memory === (existing.beganWithMemory ?? false),
      resources: has(existing.resources, request.resources),
      network:
        (!isClosing || allowsNoMore) &&
        has(existing.network, {
          ...request.network,
          ...(isOpenAsAsked && { allowInternetAccess: undefined }),
        }),
      variables: has(existing.defaults.env, charters.grantSecrets(teamId, request.env).env),
      metadata: Object.entries(request.metadata).every(
        ([key, value]) => OPTION_KEY.test(key) || existing.metadata[key] === value,
      ),
      services: request.services.every((wanted) => existing.services.some((service) => has(service, wanted))),
      volumes: volumes
        .resolve(teamId, request.volumes)
        .every((wanted) => existing.volumes.some((mount) => has(mount, wanted))),
      lifecycle:
        (lifecycle.isPersistent || !request.lifecycle.isPersistent) &&
        (lifecycle.onTimeout !== "ended" || request.lifecycle.onTimeout === "ended") &&
        (lifecycle.wakes || !request.lifecycle.wakes) &&
        has(lifecycle, { idleTimeoutMs: request.lifecycle.idleTimeoutMs }),
    };
    const differing = Object.entries(agreements).flatMap(([what, agrees]) => (agrees ? [] : [what]));
    if (differing.length === 0) return;
    throw new GloveboxError(
      "already_exists",
      `The sandbox "${existing.name}" (${existing.id}) exists, and differs from this request in its ${differing.join(" and ")}. Leave that out, connect to it, or kill it first.`,
    );
  }

  async #make(teamId: string, request: CreateRequest, circumstances: Circumstances): Promise<Sandbox> {
    const { snapshots, sources, layers, volumes } = this.#context;
    const snapshot = circumstances.seed ? undefined : snapshots.find(teamId, request.template);
    const given = circumstances.seed ?? snapshot?.seed;
    const origin = given
      ? undefined
      : await sources.resolve(teamId, request.template, { ...circumstances, lane: request.lane });
    const seed = given ?? seedOfOrigin(origin!);
    const releases = [layers.use(layersOfSeed(seed))];
    origin?.release();
    try {
      const mounts = volumes.resolve(teamId, request.volumes);
      releases.push(volumes.hold(mounts));
      const fields = { volumes: mounts, snapshot: snapshot && request.template };
      return await this.#grow(teamId, request, seed, fields, { ...circumstances, origin });
    } finally {
      for (const release of releases) release();
    }
  }

  async #grow(
    teamId: string,
    request: CreateRequest,
    seed: Seed,
    fields: Pick<Sandbox, "volumes" | "snapshot">,
    { idempotency, signal, origin }: Circumstances & { origin: Origin | undefined },
  ): Promise<Sandbox> {
    const context = this.#context;
    const { host, layers, volumes, records, charters, roster } = context;
    const { template } = seed;
    const { name, metadata, lifecycle } = request;
    const lane = chooseLane(context, teamId, {
      request: request.lane,
      snapshot: seed.lane,
      template: origin?.lane,
    });
    const resources = fitResources(
      lane,
      { ...lane.limits.default, ...origin?.resources, ...seed.resources },
      request.resources,
    );
    const memory = chooseMemory(seed, request, { lane: lane.name, resources });
    const stack = memory?.stack ?? seed.stack;
    const services = withServices(seed.services, request.services);
    const { env, secretIds } = charters.grantSecrets(teamId, request.env);
    const network: Network = {
      ...seed.network,
      ...defined(request.network),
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
    if (origin) context.warmth.noteUse(origin, image, lane.name);
    const start = async (): Promise<string> => {
      const placement = { lane: lane.name, image, resources, mounts, isDurable: lifecycle.isPersistent };
      return host.start({ ...placement, memory: memory && (await layers.memoryIn(memory.layer)) }, signal);
    };
    const id = await start().catch(offerFiles("create"));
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
      lane: lane.name,
      resources,
      accessToken: newAccessToken(id),
      metadata,
      defaults: {
        user: image.user,
        workdir: image.workdir ?? "~",
        imageEnv: { ...host.environment(), ...image.env },
        env: { ...seed.env, ...env },
      },
      network,
      lifecycle,
      services,
      startedAt,
      endAt: lifecycle.isPersistent ? NEVER : startedAt + lifecycle.timeoutMs,
    };
    const written = records.insert(sandbox, idempotency);
    // No one knows the id yet, but a loss that the host reports meanwhile must find the sandbox.
    const open = async (): Promise<void> => {
      roster.publish(sandbox);
      openGate(context, sandbox, 0);
      // A list shows it already, so a pause could come before its services have started.
      if (services.length > 0)
        await roster.inTurn(sandbox, (current) =>
          this.#supervision.startAll(current, memory && seed.services),
        );
    };
    await Promise.all([written, open()]).catch(async (error: unknown) => {
      await context.end(id, "abandoned").catch(() => undefined);
      throw error;
    });
    return sandbox;
  }
}

function seedOfOrigin({ template, stack }: Origin): Seed {
  return { template, stack, env: {}, network: {}, services: [] };
}

function defined<T extends object>(fields: T): Partial<T> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Partial<T>;
}

/** Without what is undefined, at any depth. */
function asStored(value: object): object {
  return JSON.parse(JSON.stringify(value)) as object;
}

function union(a: string[] = [], b: string[] = []): string[] | undefined {
  return a.length + b.length > 0 ? [...new Set([...a, ...b])] : undefined;
}
