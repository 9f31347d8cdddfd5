/** A sandbox's services. The host has them started whenever it wakes, and its agent restarts those that fail. */
import { isDeepStrictEqual } from "node:util";
import { GloveboxError, hasCode, messageOf } from "../errors.ts";
import type { Guest } from "../guest/guest.ts";
import { recordable } from "../ledger/redact.ts";
import type { Context } from "./parts.ts";
import { environmentOf, type Sandbox, type Service } from "./sandbox.ts";

export const MAX_SERVICES = 16;
/** For this long after services start, a request waits for a port that is not open yet. */
const START_UP_MS = 30_000;
const AGENT_TIMEOUT_MS = 30_000;
const SIGKILL = 9;

export function logPathOf(name: string): string {
  return `/var/log/glovebox/${name}.log`;
}

/** Each of `added` replaces the one that has its name. */
export function withServices(services: Service[], added: Service[]): Service[] {
  const all = [...new Map([...services, ...added].map((service) => [service.name, service])).values()];
  if (all.length <= MAX_SERVICES) return all;
  throw new GloveboxError("invalid_argument", `A sandbox may have ${MAX_SERVICES} services. Remove one.`);
}

export class Supervision {
  readonly #context: Context;
  readonly #startedAt = new Map<string, number>();

  constructor(context: Context) {
    this.#context = context;
    context.roster.on("change", ({ id, state }) => state === "ended" && this.#startedAt.delete(id));
  }

  /** For a new sandbox. `inherited` are those that may have come with its memory. Fails if one cannot be started. */
  async startAll(sandbox: Sandbox, inherited?: Service[]): Promise<void> {
    const running = inherited && (await this.pidsOf(sandbox));
    for (const service of sandbox.services) {
      if (running?.has(service.name)) {
        if (inherited?.some((each) => isDeepStrictEqual(asDeclared(each), asDeclared(service)))) continue;
        await this.#stop(sandbox, service.name);
      }
      await this.#start(sandbox, service);
    }
  }

  async startMissing(sandbox: Sandbox): Promise<void> {
    if (sandbox.services.length === 0) return;
    const pids = await this.pidsOf(sandbox).catch(() => undefined);
    for (const service of sandbox.services.filter(({ name }) => pids?.has(name) === false))
      await this.#tryToStart(sandbox, service);
  }

  /** Declares a service, or replaces and restarts one. */
  set(sandbox: Sandbox, by: string, service: Service): Promise<Sandbox> {
    return this.#change(sandbox, by, service.name, ({ services }) => withServices(services, [service]));
  }

  remove(sandbox: Sandbox, by: string, name: string): Promise<Sandbox> {
    return this.#change(sandbox, by, name, (current) => {
      const service = findService(current, name);
      return current.services.filter((each) => each !== service);
    });
  }

  /** By name, for those that are running. */
  async pidsOf(sandbox: Sandbox): Promise<Map<string, number>> {
    if (sandbox.state !== "running") return new Map();
    const commands = await this.#guestOf(sandbox).commands.list(AbortSignal.timeout(AGENT_TIMEOUT_MS));
    return new Map(
      commands.flatMap(({ pid, description }) => {
        const name = /^\{"service":"([\w-]+)"/.exec(description)?.[1];
        return name ? [[name, pid] as const] : [];
      }),
    );
  }

  /** Whether a port that is closed may be about to open. */
  isStartingUp(id: string): boolean {
    return performance.now() - (this.#startedAt.get(id) ?? -Infinity) < START_UP_MS;
  }

  /** If it fails, the service runs as it was declared before. */
  #change(
    sandbox: Sandbox,
    by: string,
    name: string,
    decide: (current: Sandbox) => Service[],
  ): Promise<Sandbox> {
    const { roster } = this.#context;
    return roster.inTurn(sandbox, by, async (current) => {
      const services = decide(current);
      const [before, after] = [current.services, services].map((all) =>
        all.find((each) => each.name === name),
      );
      if (current.state === "frozen" && before)
        throw new GloveboxError(
          "sandbox_paused",
          "The sandbox is paused with this service in its memory. Resume it first.",
        );
      const event = {
        changed: name,
        command: after && recordable([after.command])[0],
        services: services.map((service) => service.name),
      };
      const commit = (): Promise<Sandbox> =>
        roster.commit(current, "setServices", { fields: { services }, event });
      if (current.state !== "running") return commit();
      const wasRunning = await this.#stop(current, name);
      try {
        if (after) await this.#start(current, after);
        return await commit();
      } catch (error) {
        await this.#stop(current, name).catch(() => undefined);
        if (before && wasRunning) await this.#tryToStart(current, before);
        throw error;
      }
    });
  }

  /** A service that cannot be started must not keep its sandbox asleep, so the ledger is told in place of the caller. */
  async #tryToStart(sandbox: Sandbox, service: Service): Promise<void> {
    const { id: sandboxId, teamId } = sandbox;
    await this.#start(sandbox, service).catch((error: unknown) => {
      const data = { name: service.name, reason: messageOf(error) };
      this.#context.ledger.note({ teamId, by: undefined, sandboxId, type: "service.not_started", data });
    });
  }

  async #start(sandbox: Sandbox, { name, command, user, cwd, env }: Service): Promise<void> {
    const { defaults } = sandbox;
    const config = { cmd: "/bin/bash", args: ["-l", "-c", command], envs: env ?? {}, cwd };
    const launch = {
      argv: [config.cmd, ...config.args],
      env: { ...defaults.imageEnv, ...environmentOf(sandbox), ...env },
      user: user ?? defaults.user,
      cwd: cwd ?? defaults.workdir,
      stdin: false,
      // After its first field, this is what the list of commands expects. No client can give a command that field.
      description: JSON.stringify({ service: name, config, tag: `service:${name}` }),
    };
    const { commands } = this.#guestOf(sandbox);
    this.#startedAt.set(sandbox.id, performance.now());
    await commands
      .supervise(launch, logPathOf(name), AbortSignal.timeout(AGENT_TIMEOUT_MS))
      .catch((cause: unknown) => {
        if (!hasCode(cause, "unauthenticated")) throw cause;
        throw new GloveboxError(
          "invalid_argument",
          `Cannot start the service "${name}". ${messageOf(cause)}`,
          { cause },
        );
      });
  }

  /** Resolves once it has gone, so that its ports are free, and says whether it was running. */
  async #stop(sandbox: Sandbox, name: string): Promise<boolean> {
    const pid = (await this.pidsOf(sandbox)).get(name);
    if (pid === undefined) return false;
    const { commands } = this.#guestOf(sandbox);
    const signal = AbortSignal.timeout(AGENT_TIMEOUT_MS);
    try {
      const { events } = await commands.attach(pid, undefined, { wholeCharacters: false, signal });
      await commands.kill(pid, SIGKILL, signal);
      while (!(await events.next()).done);
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
    return true;
  }

  #guestOf({ id }: Sandbox): Guest {
    return this.#context.host.guest(id);
  }
}

function asDeclared({ name, command, user, cwd, env = {} }: Service): Service {
  return { name, command, user, cwd, env };
}

export function findService({ services }: Sandbox, name: string): Service {
  const service = services.find((each) => each.name === name);
  if (service) return service;
  const known = services.map((each) => each.name).join(", ") || "none";
  throw new GloveboxError("not_found", `The sandbox has no service "${name}". It has: ${known}.`);
}
