/** The routes that E2B serves from inside a sandbox. Here the host serves them, so no token need enter it. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { GloveboxError } from "../../errors.ts";
import { abort } from "../../http-hop.ts";
import { MIB } from "../../lanes/lane.ts";
import { accessDoorOf } from "../../sandboxes/access-token.ts";
import { environmentOf, notFound, type Sandbox } from "../../sandboxes/sandbox.ts";
import { ERROR_FORMS, errorBody, retryHeaders, toPublicError } from "../errors.ts";
import { clientGone, header, sendJson } from "../http.ts";
import type { Services } from "../services.ts";
import { factsOf } from "../telemetry/facts.ts";
import type { Call, Handler } from "./call.ts";
import { sendConnectError } from "./connect.ts";
import { download } from "./download.ts";
import { createFilesystemService } from "./filesystem.ts";
import { PROCESS_SERVICE } from "./process.ts";
import { Signatures } from "./signatures.ts";
import { compose, upload } from "./upload.ts";
import { type Purpose, serveAwake } from "./waking.ts";

export interface Target {
  /** Absent for a signed link. */
  id?: string | undefined;
}

type Envd = (target: Target, request: IncomingMessage, response: ServerResponse) => Promise<void>;

function connectRoutes(service: string, methods: Record<string, Handler>): [string, Handler][] {
  return Object.entries(methods).map(([method, handler]) => [`POST /${service}/${method}`, handler]);
}

async function metrics({ services, sandbox, response }: Call): Promise<void> {
  const latest = (await services.host.samples(sandbox.id)).at(-1);
  if (!latest) throw notFound();
  const { at, resources, ...use } = latest;
  sendJson(response, 200, {
    ts: Math.floor(at / 1000),
    cpu_count: resources.cpuCount,
    cpu_used_pct: use.cpuPercent,
    mem_total: resources.memoryMiB * MIB,
    mem_used: use.usedBytes,
    mem_cache: use.cacheBytes,
    disk_total: resources.diskMiB * MIB,
    disk_used: use.diskUsedBytes,
  });
}

function purposeOf(path: string): Purpose {
  if (path === "/files") return "transfer";
  if (path === "/process.Process/Start") return "start";
  return path === "/metrics" || path.includes("Watch") ? "observe" : "other";
}

export function createEnvd(services: Services): Envd {
  const { sandboxes, passes, sweep } = services;
  const signatures = new Signatures(passes);
  const routes = new Map<string, Handler>([
    ...connectRoutes("process.Process", PROCESS_SERVICE),
    ...connectRoutes("filesystem.Filesystem", createFilesystemService()),
    ["GET /files", download],
    ["HEAD /files", download],
    ["POST /files", upload],
    ["POST /files/compose", compose],
    ["GET /envs", ({ response, sandbox }) => sendJson(response, 200, environmentOf(sandbox))],
    ["GET /metrics", metrics],
  ]);

  function authenticate(
    named: Sandbox | undefined,
    request: IncomingMessage,
    path: string,
    query: URLSearchParams,
  ): { sandbox: Sandbox; by: string } {
    const token = header(request, "x-access-token");
    const by = named && passes.holderOf(accessDoorOf(named), token);
    if (named && by) return { sandbox: named, by };
    if (path === "/files" && (!token || !named))
      return signatures.verify(named ? [named] : sandboxes.all(), request.method, query);
    throw new GloveboxError(
      "unauthenticated",
      "The X-Access-Token is missing or wrong. Connect to the sandbox to get it.",
    );
  }

  async function serve({ id }: Target, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const [, path = "", search] = /^([^?]*)(.*)$/s.exec(request.url ?? "")!;
    const [query, signal] = [new URLSearchParams(search), clientGone(response)];
    const named = id === undefined ? undefined : sandboxes.find(id);
    if (id !== undefined && !named) throw notFound();
    if (path === "/health") {
      // The SDKs ask this why a stream broke, and a pause breaks it before it is on record.
      if (!named || (await sandboxes.pauses.settled(named)).state !== "running") throw notFound();
      return void response.writeHead(204).end();
    }

    const { sandbox: asleepOrAwake, by } = authenticate(named, request, path, query);
    const { teamId, id: sandboxId } = asleepOrAwake;
    const facts = Object.assign(factsOf(request), { teamId, by, sandboxId });
    passes.check(teamId, by);
    sweep.cutUnless(response, () => passes.works(teamId, by));
    const handler = routes.get(`${request.method} ${path}`);
    if (!handler) throw new GloveboxError("not_found", `A sandbox has no route ${request.method} ${path}.`);
    Object.assign(facts, { route: path, isEndless: path.endsWith("/WatchDir") });
    // A signature covers the query's user and no other.
    const user = path === "/files" ? query.get("username") : basicUser(request);
    const arrival = { request, response, query, services, sandbox: asleepOrAwake, user, by, signal };
    await serveAwake(arrival, purposeOf(path), handler);
  }

  async function refuse(
    { id }: Target,
    request: IncomingMessage,
    response: ServerResponse,
    thrown: unknown,
  ): Promise<void> {
    const error = toPublicError(thrown, services.log, request);
    // Dropping the connection is the only way to fail a reply that has begun. The SDKs then ask /health why.
    // A reset also discards the megabytes of a download that the kernel still holds for the client.
    if (response.headersSent)
      return request.url?.startsWith("/files") ? abort(request.socket) : void response.destroy();
    if (error.code === "sandbox_not_found") {
      const ended = id === undefined ? undefined : await sandboxes.findAny(id);
      const mayKnow = ended && passes.holderOf(accessDoorOf(ended), header(request, "x-access-token"));
      sendJson(response, 502, { sandboxId: id, ...errorBody(notFound(mayKnow ? ended : undefined), 502) });
    } else if (/^\/(process|filesystem)\./.test(request.url ?? "")) {
      sendConnectError({ response }, error);
    } else {
      sendJson(response, ERROR_FORMS[error.code].status, errorBody(error), retryHeaders(error));
    }
  }

  return (target, request, response) =>
    serve(target, request, response)
      .catch((error: unknown) => refuse(target, request, response, error))
      .catch(() => void response.destroy())
      // A client that is still sending does not read the reply until it has finished.
      .finally(() => request.unpipe().resume());
}

function basicUser(request: IncomingMessage): string | undefined {
  const encoded = /^Basic (.*)$/i.exec(header(request, "authorization") ?? "")?.[1];
  return encoded && Buffer.from(encoded, "base64").toString().split(":")[0];
}
