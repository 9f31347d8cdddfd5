/** The web console's pages, and the routes that only it needs. */
import { addAllowRoute } from "../console/allow-host.ts";
import { addHostRoutes } from "../console/hosts.ts";
import { addLineageRoute } from "../console/lineage.ts";
import { addPages } from "../console/pages.ts";
import { addSessionRoutes, addSignInRoutes } from "../console/session-routes.ts";
import type { Services } from "../services.ts";
import type { App } from "./route.ts";

export function addConsoleRoutes(app: App, services: Services): void {
  for (const add of [addSignInRoutes, addHostRoutes, addLineageRoute, addAllowRoute]) add(app, services);
}

/** The routes that need no key. */
export function addConsolePages(app: App, services: Services): void {
  addPages(app, services);
  addSessionRoutes(app, services);
}
