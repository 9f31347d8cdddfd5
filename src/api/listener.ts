/** The one HTTP port. Sends each request to the control plane or to the sandbox that it names. */
import type { IncomingMessage, RequestListener, ServerResponse } from "node:http";
import { getRequestListener } from "@hono/node-server";
import { sandboxIdIn } from "../sandboxes/access-token.ts";
import { createEnvd, ENVD_PORT, type Target } from "./envd/envd.ts";
import { header } from "./http.ts";
import { createRestApp } from "./rest/app.ts";
import type { Services } from "./services.ts";

export function createListener(services: Services): RequestListener {
  const rest = getRequestListener(createRestApp(services).fetch);
  const envd = createEnvd(services);
  return (request, response) => {
    if (answerCors(request, response)) return;
    const target = targetOf(request);
    void (target ? envd(target, request, response) : rest(request, response));
  };
}

function targetOf(request: IncomingMessage): Target | undefined {
  const id = header(request, "e2b-sandbox-id");
  if (id !== undefined) return { id, port: Number(header(request, "e2b-sandbox-port") ?? ENVD_PORT) };
  const named = /^(\d+)-(s[0-9a-f]{24})\./.exec(header(request, "host")?.toLowerCase() ?? "");
  if (named) return { id: named[2], port: Number(named[1]) };
  const tokenHolder = sandboxIdIn(header(request, "x-access-token"));
  if (tokenHolder && !header(request, "x-api-key")) return { id: tokenHolder, port: ENVD_PORT };
  // A signed link names no sandbox.
  return /^\/files(\?|$)/.test(request.url ?? "") ? { port: ENVD_PORT } : undefined;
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
