/** Sends each request to the control plane, a sandbox's commands and files, one of its own ports, or a volume. */
import type { IncomingMessage, RequestListener, ServerResponse } from "node:http";
import { getRequestListener } from "@hono/node-server";
import { ENVD_PORT } from "../e2b-constants.ts";
import { GloveboxError } from "../errors.ts";
import { SANDBOX_ID, sandboxIdIn } from "../sandboxes/access-token.ts";
import { lendSandboxToken } from "./console/sandbox-access.ts";
import { createEnvd } from "./envd/envd.ts";
import { errorBody } from "./errors.ts";
import { header, sendJson } from "./http.ts";
import { createPreviews } from "./previews/previews.ts";
import { isPort, MAX_PORT } from "./previews/site.ts";
import { createRestApp } from "./rest/app.ts";
import type { Services } from "./services.ts";
import { factsOf } from "./telemetry/facts.ts";
import {
  createVolumeContent,
  describeVolumeContent,
  VOLUME_CONTENT_PREFIX,
} from "./volume-content/volume-content.ts";

/** A sandbox's port, as the request spelt it. */
interface Named {
  id: string;
  port: string;
}

export function createListener(services: Services): RequestListener {
  const app = createRestApp(services);
  describeVolumeContent(app);
  const rest = getRequestListener(app.fetch);
  const volumeContent = createVolumeContent(services);
  const envd = createEnvd(services);
  const previews = createPreviews(services);
  const domainName = services.domain.split(":")[0]!;
  return (request, response) => {
    // The Host comes first, so that no header which an app's page can send takes it to anything but that app.
    const byHost = namedByHost(request, domainName);
    const named = byHost ?? namedByHeaders(request);
    const isEnvd = Number(named?.port) === ENVD_PORT;
    const isVolume = !named && request.url?.startsWith(VOLUME_CONTENT_PREFIX);
    // A signed download or upload names no sandbox.
    const isSigned = !named && /^\/files(\?|$)/.test(request.url ?? "");
    const surface = isEnvd || isSigned ? "sandbox" : named ? "preview" : isVolume ? "volume" : "control";
    services.requests.begin(surface, request, response);
    // What a replica has let in for one surface must not reach another, once a hop has dropped a header.
    if ((factsOf(request).relayed?.surface ?? surface) !== surface)
      return refuse(
        response,
        "The Connection header names one that says where the request goes. Leave that out.",
      );
    if ((!byHost || isEnvd) && answerCors(request, response)) return;
    if (named && !isPort(named.port))
      return refuse(response, `A sandbox's port is a number from 1 to ${MAX_PORT}.`);
    if (named && !isEnvd && services.sessions.find(request))
      return refuse(response, "A session of the console is not passed on to a sandbox's app. Leave it out.");

    const serveHere = (): void => {
      if (named && isEnvd) {
        const isSession = factsOf(request).relayed?.actor ?? services.sessions.isClaimedBy(request);
        if (isSession && !lendSandboxToken(services, named.id, request, response)) return;
        return void envd(named, request, response);
      }
      if (named)
        return void previews(
          { id: named.id, port: Number(named.port), isOnApiOrigin: !byHost },
          request,
          response,
        );
      if (isVolume) return void volumeContent(request, response);
      void (isSigned ? envd({}, request, response) : rest(request, response));
    };
    if (services.front)
      services.front.direct({ surface, sandboxId: named?.id, request, response }, serveHere);
    else serveHere();
  };
}

/** A real id is known by its form under any domain. Under ours, whatever is in its place counts as one. */
function namedByHost(request: IncomingMessage, domainName: string): Named | undefined {
  const [, port, id, parent] =
    /^(\d+)-([a-z0-9]+)\.([^:]*)/.exec(header(request, "host")?.toLowerCase() ?? "") ?? [];
  if (port === undefined || id === undefined) return undefined;
  return SANDBOX_ID.test(id) || parent === domainName ? { id, port } : undefined;
}

function namedByHeaders(request: IncomingMessage): Named | undefined {
  const id = header(request, "e2b-sandbox-id");
  const tokenHolder = sandboxIdIn(header(request, "x-access-token"));
  if (id !== undefined) {
    // An SDK that connected by a sandbox's name goes on using the name.
    const named = SANDBOX_ID.test(id) ? id : (tokenHolder ?? id);
    return { id: named, port: header(request, "e2b-sandbox-port") ?? String(ENVD_PORT) };
  }
  return tokenHolder && !header(request, "x-api-key")
    ? { id: tokenHolder, port: String(ENVD_PORT) }
    : undefined;
}

function refuse(response: ServerResponse, message: string): void {
  sendJson(response, 400, errorBody(new GloveboxError("invalid_argument", message)));
}

/** Any page may call: credentials travel in headers and signatures, never in cookies. */
function answerCors(request: IncomingMessage, response: ServerResponse): boolean {
  if (header(request, "origin") === undefined) return false;
  response.setHeader("access-control-allow-origin", "*").setHeader("access-control-expose-headers", "*");
  if (request.method !== "OPTIONS") return false;
  response.writeHead(204, {
    "access-control-allow-methods": "GET, POST, PUT, PATCH, DELETE",
    "access-control-allow-headers": header(request, "access-control-request-headers") ?? "*",
    "access-control-max-age": "7200",
  });
  response.end();
  return true;
}
