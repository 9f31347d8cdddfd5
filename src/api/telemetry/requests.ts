/** Follows each request from its arrival to its end: names it, counts it, logs it, and lets it finish before a stop. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { upgradeOf } from "../previews/upgrades.ts";
import { type Facts, factsOf, REQUEST_ID_HEADER } from "./facts.ts";
import type { Metrics } from "./metrics.ts";
import type { Traces } from "./traces.ts";

const DRAIN_LOOK_MS = 10;

export type Surface = "control" | "sandbox" | "preview" | "volume";

export interface Served extends Facts {
  surface: Surface;
  method: string;
  /** Absent if the connection ended before any was sent. */
  status: number | undefined;
  /** By `performance.now`. */
  startedAt: number;
  endedAt: number;
}

interface Parts {
  metrics: Metrics;
  traces: Traces | undefined;
  log: Logger;
  logsAll: boolean;
}

export class Requests {
  readonly #parts: Parts;
  readonly #underWay = new Set<IncomingMessage>();
  #isDraining = false;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  get isDraining(): boolean {
    return this.#isDraining;
  }

  begin(surface: Surface, request: IncomingMessage, response: ServerResponse): void {
    const [facts, startedAt] = [factsOf(request), performance.now()];
    // An app's responses are its own.
    if (surface !== "preview") response.setHeader(REQUEST_ID_HEADER, facts.id);
    if (!upgradeOf(request)) this.#underWay.add(request);
    response.once("close", () => {
      this.#underWay.delete(request);
      const status = response.headersSent ? response.statusCode : undefined;
      this.#end(request, {
        ...facts,
        surface,
        method: request.method!,
        status,
        startedAt,
        endedAt: performance.now(),
      });
    });
  }

  /** Resolves when the requests that are under way now have been answered, or the time is up. New ones are served meanwhile. */
  async drain(graceMs: number): Promise<void> {
    this.#isDraining = true;
    const [awaited, giveUpAt] = [[...this.#underWay], performance.now() + graceMs];
    const isBusy = (request: IncomingMessage): boolean =>
      this.#underWay.has(request) && !request.socket?.destroyed && !factsOf(request).isEndless;
    while (awaited.some(isBusy) && performance.now() < giveUpAt) await sleep(DRAIN_LOOK_MS);
  }

  #end(request: IncomingMessage, served: Served): void {
    const { metrics, traces, log, logsAll } = this.#parts;
    metrics.countRequest(served);
    const traceId = traces?.record(served, request.headers);
    const { id, surface, method, route, status, teamId, by, sandboxId, error, startedAt, endedAt } = served;
    // Whatever else a preview answers is the app's affair.
    const isOurFailure = status === 500 && error !== undefined;
    if (!logsAll && !isOurFailure) return;
    const line = { requestId: id, traceId, surface, method, route, status, error: error?.code };
    const ms = Math.round(10 * (endedAt - startedAt)) / 10;
    log[isOurFailure ? "warn" : "info"](
      { ...line, team: teamId, key: by, sandbox: sandboxId, ms },
      "request",
    );
  }
}
