/** The control plane: E2B's REST API, with Glovebox's own routes beside it. */
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { OpenAPIHono } from "@hono/zod-openapi";
import type { MiddlewareHandler } from "hono";
import { GloveboxError } from "../../errors.ts";
import { ERROR_FORMS, errorBody, invalidRequest, retryHeaders, toPublicError } from "../errors.ts";
import { parseJson, readBody } from "../http.ts";
import type { Services } from "../services.ts";
import { addAuditRoutes } from "./audit.ts";
import { authenticate, authorising } from "./authenticate.ts";
import { addBuildRoutes, addUploadRoute } from "./builds.ts";
import { addCapabilitiesRoute } from "./capabilities.ts";
import { addClusterRoutes } from "./cluster.ts";
import { addCommandRoute } from "./commands.ts";
import { addConsolePages, addConsoleRoutes } from "./console.ts";
import { addControlRoutes } from "./control.ts";
import { addCopyRoutes } from "./copies.ts";
import { addCreateRoutes } from "./create.ts";
import { addEventRoutes } from "./events.ts";
import { addFileRoutes, FILES_PATH } from "./files.ts";
import { addGpuRoutes } from "./gpus.ts";
import { addKeyRoutes } from "./keys.ts";
import { addLifecycleRoutes } from "./lifecycle.ts";
import { addListRoutes } from "./list.ts";
import { addLoanRoute } from "./loans.ts";
import { addLogRoutes } from "./logs.ts";
import { addLookupRoutes } from "./lookup.ts";
import { addMcpRoutes } from "./mcp.ts";
import { addMetricRoutes } from "./metrics.ts";
import { addNetworkRoutes } from "./network.ts";
import { addOpenApiRoutes } from "./openapi/routes.ts";
import { addOperationRoutes } from "./operations.ts";
import { refuseChangesInOutage } from "./outage.ts";
import { addOutputRoute } from "./output.ts";
import { addPauseRoutes } from "./pauses.ts";
import { addPolicyRoutes } from "./policies.ts";
import { addPoolRoutes } from "./pools.ts";
import { addPreviewRoutes } from "./previews.ts";
import { addQuotaRoutes } from "./quotas.ts";
import { addRecordingRoutes } from "./recordings.ts";
import { addRehearsalRoute } from "./rehearsal.ts";
import type { App, Environment } from "./route.ts";
import { addSecretRoutes } from "./secrets.ts";
import { addServiceRoutes } from "./services.ts";
import { addSnapshotRoutes } from "./snapshots.ts";
import { addStorageRoutes } from "./storage.ts";
import { addTeamRoutes } from "./team.ts";
import { addTeamsRoutes } from "./teams.ts";
import { addTemplateRoutes, TAGS_PATH } from "./templates.ts";
import { addTransferRoutes, IMPORT_PATH } from "./transfer.ts";
import { addUsageRoutes } from "./usage.ts";
import { addVolumeRoutes } from "./volumes.ts";
import { addWebhookRoutes } from "./webhooks.ts";
import { addWhoamiRoute } from "./whoami.ts";

const MAX_BODY_BYTES = 1024 * 1024;

/** E2B's routes for what Glovebox lacks. A 404 would make the SDKs report a missing sandbox. */
const UNSUPPORTED = ["/sandboxes/:id/refreshes", "/teams/*"];

export function createRestApp(services: Services): App {
  const app: App = new OpenAPIHono({
    defaultHook: (result) => {
      if (!result.success) throw invalidRequest(result.error);
    },
  });
  app.onError((thrown, context) => {
    const error = toPublicError(thrown, services.log, context.env.incoming);
    return context.json(errorBody(error), ERROR_FORMS[error.code].status, retryHeaders(error));
  });

  app.openapi = authorising(app.openapi, services);
  app.fetch = answeringHeadOnce(app.fetch);

  addOperationRoutes(app, services);
  addOpenApiRoutes(app);
  addUploadRoute(app, services);
  addConsolePages(app, services);
  // MCP has its own way to send a key, and to read a body.
  addMcpRoutes(app, services);

  // Whatever is added below this line needs a key.
  app.use(authenticate(services), refuseChangesInOutage(services), readJson);
  if (services.front) app.use(services.front.middleware);
  for (const add of [
    addStorageRoutes,
    addGpuRoutes,
    addCreateRoutes,
    addLookupRoutes,
    addListRoutes,
    addMetricRoutes,
    addLifecycleRoutes,
    addCommandRoute,
    addFileRoutes,
    addPauseRoutes,
    addSnapshotRoutes,
    addTemplateRoutes,
    addBuildRoutes,
    addPoolRoutes,
    addTransferRoutes,
    addCopyRoutes,
    addServiceRoutes,
    addVolumeRoutes,
    addEventRoutes,
    addLogRoutes,
    addOutputRoute,
    addRecordingRoutes,
    addAuditRoutes,
    addWebhookRoutes,
    addUsageRoutes,
    addKeyRoutes,
    addQuotaRoutes,
    addTeamsRoutes,
    addRehearsalRoute,
    addNetworkRoutes,
    addPreviewRoutes,
    addLoanRoute,
    addSecretRoutes,
    addPolicyRoutes,
    addWhoamiRoute,
    addTeamRoutes,
    addCapabilitiesRoute,
    addConsoleRoutes,
    addControlRoutes,
    addClusterRoutes,
  ]) {
    add(app, services);
  }
  app.on(["GET", "POST", "PUT", "PATCH", "DELETE"], UNSUPPORTED, ({ req }) => {
    throw new GloveboxError(
      "unsupported",
      `Glovebox does not support E2B's route ${req.method} ${req.path}.`,
    );
  });
  app.notFound(({ req }) => {
    throw new GloveboxError(
      "not_found",
      `There is no route ${req.method} ${req.path}. /openapi.json lists them.`,
    );
  });
  return app;
}

/** For a HEAD, Hono copies a route's response, and the copy no longer says that the route has answered by itself. */
function answeringHeadOnce(fetch: App["fetch"]): App["fetch"] {
  return (request, env) => {
    const response = fetch(request, env);
    if (request.method !== "HEAD") return response;
    const { outgoing } = env as Environment["Bindings"];
    return Promise.resolve(response).then((copy) => (outgoing.headersSent ? RESPONSE_ALREADY_SENT : copy));
  };
}

/** Any other body streams. */
export function hasJsonBody({ method, path }: { method: string; path: string }): boolean {
  const hasBody = ["POST", "PUT", "PATCH"].includes(method) || path === TAGS_PATH;
  return hasBody && path !== IMPORT_PATH && !FILES_PATH.test(path);
}

/** Bodies are bounded, and are JSON whatever their Content-Type says: `curl -d` labels them as forms. */
const readJson: MiddlewareHandler<Environment> = async ({ env, req }, next) => {
  if (hasJsonBody(req)) {
    const value = parseJson(await readBody(env.incoming, MAX_BODY_BYTES));
    if (req.header("content-type") !== "application/json")
      req.raw.headers.set("content-type", "application/json");
    req.json = <T>() => Promise.resolve(value as T);
  }
  return next();
};
