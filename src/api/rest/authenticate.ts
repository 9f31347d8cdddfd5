/** Who is calling: a team's key, or the operator, who may act for any team. */
import type { IncomingMessage } from "node:http";
import { unescape } from "node:querystring";
import type { MiddlewareHandler } from "hono";
import { GloveboxError } from "../../errors.ts";
import type { Actor } from "../../teams/policies.ts";
import { header, isSameSecret } from "../http.ts";
import type { Services } from "../services.ts";
import type { Environment } from "./route.ts";

export function authenticate(services: Services): MiddlewareHandler<Environment> {
  return async (context, next) => {
    const { incoming } = context.env;
    if (context.req.path.startsWith("/control/")) {
      checkControlToken(incoming, services);
    } else {
      const { teamId, isOperator } = await identify(incoming, services);
      context.set("teamId", teamId);
      context.set("isOperator", isOperator);
    }
    return next();
  };
}

function checkControlToken(request: IncomingMessage, { controlToken }: Services): void {
  if (isSameSecret(header(request, "authorization"), `Bearer ${controlToken}`)) return;
  throw new GloveboxError(
    "unauthenticated",
    "This request needs the control token, from the data folder's clients file.",
  );
}

async function identify(request: IncomingMessage, services: Services): Promise<Actor> {
  const { teams } = services;
  const named = header(request, "glovebox-team");
  if (named !== undefined) {
    checkControlToken(request, services);
    const name = unescape(named);
    const teamId = teams.idOf(name);
    if (!teamId)
      throw new GloveboxError("not_found", `There is no team named "${name}". The first one is "default".`);
    return { teamId, isOperator: true };
  }
  const key = header(request, "x-api-key");
  const teamId = key && (await teams.authenticate(key));
  if (teamId) return { teamId, isOperator: false };
  const problem = key ? "The API key is not valid" : "The request has no X-API-Key header";
  throw new GloveboxError("unauthenticated", `${problem}. "glovebox env" prints a key.`);
}
