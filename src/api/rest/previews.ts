/** Who may see a sandbox's ports, signed links to them, and raw tunnels. */
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { createRoute, z } from "@hono/zod-openapi";
import { ENVD_PORT } from "../../e2b-constants.ts";
import { GloveboxError } from "../../errors.ts";
import type { PreviewLink } from "../../sandboxes/network.ts";
import {
  addLink,
  changeAccess,
  isPublic,
  liveLinks,
  revokeLink,
  trafficDoorOf,
} from "../../sandboxes/previews.ts";
import type { Sandbox } from "../../sandboxes/sandbox.ts";
import { clientGone } from "../http.ts";
import { dialAwake } from "../previews/dial.ts";
import { linkUrl } from "../previews/links.ts";
import { MAX_PORT } from "../previews/site.ts";
import { switchTo, upgradeOf } from "../previews/upgrades.ts";
import type { Services } from "../services.ts";
import { type App, body, BY_ID, FAILURE, json, MEMBER } from "./route.ts";

const TUNNEL_PROTOCOL = "glovebox-tcp";
const DEFAULT_LINK_LIFETIME_S = 3600;
const MAX_LINK_LIFETIME_S = 365 * 24 * 3600;

const AccessChange = z.strictObject({
  allowPublicTraffic: z.boolean().optional(),
  allowIn: z
    .array(z.string().max(300))
    .max(1024)
    .nullish()
    .describe("Visitors' addresses and CIDRs. Null lets any address in, and an empty list none."),
});

const Access = z
  .object({
    allowPublicTraffic: z.boolean(),
    allowIn: z.array(z.string()).optional(),
    trafficAccessToken: z.string().optional().describe("Present when previews are private."),
  })
  .openapi("PreviewAccess");

const NewLink = z.strictObject({
  port: z
    .int()
    .min(1)
    .max(MAX_PORT)
    .refine((port) => port !== ENVD_PORT, {
      error: "it is the port of commands and files. Give an app's port",
    }),
  expiresIn: z.int().min(1).max(MAX_LINK_LIFETIME_S).default(DEFAULT_LINK_LIFETIME_S).describe("Seconds."),
});

const Link = z
  .object({ linkID: z.string(), port: z.int(), url: z.string(), expiresAt: z.iso.datetime() })
  .openapi("PreviewLink");

const setAccess = createRoute({
  method: "patch",
  path: "/sandboxes/{sandboxID}/previews",
  summary: "Change who may see a sandbox's previews",
  security: MEMBER,
  request: { params: BY_ID, body: body(AccessChange) },
  responses: { 200: json(Access, "Who may see them now."), ...FAILURE },
});

const createLink = createRoute({
  method: "post",
  path: "/sandboxes/{sandboxID}/links",
  summary: "Make a signed link to one port",
  security: MEMBER,
  request: { params: BY_ID, body: body(NewLink) },
  responses: { 201: json(Link, "The link."), ...FAILURE },
});

const listLinks = createRoute({
  method: "get",
  path: "/sandboxes/{sandboxID}/links",
  summary: "List a sandbox's signed links",
  security: MEMBER,
  request: { params: BY_ID },
  responses: { 200: json(z.array(Link), "Those that have not expired, oldest first."), ...FAILURE },
});

const deleteLink = createRoute({
  method: "delete",
  path: "/sandboxes/{sandboxID}/links/{linkID}",
  summary: "Revoke a signed link, and end the connections that it let in",
  security: MEMBER,
  request: { params: BY_ID.extend({ linkID: z.string() }) },
  responses: { 204: { description: "It is revoked." }, ...FAILURE },
});

const tunnel = createRoute({
  method: "get",
  path: "/sandboxes/{sandboxID}/ports/{port}/tunnel",
  summary: "Open a raw TCP connection to a port",
  description: `Send "Connection: Upgrade" and "Upgrade: ${TUNNEL_PROTOCOL}". A closed port gives a 502.`,
  security: MEMBER,
  request: { params: BY_ID.extend({ port: z.coerce.number().int().min(1).max(MAX_PORT) }) },
  responses: { 101: { description: "Bytes follow, both ways. Each half-close is passed on." }, ...FAILURE },
});

export function addPreviewRoutes(app: App, services: Services): void {
  const { sandboxes, teams, passes } = services;

  const view = (sandbox: Sandbox, link: PreviewLink): z.infer<typeof Link> => ({
    linkID: link.id,
    port: link.port,
    url: linkUrl(services, sandbox, link),
    expiresAt: new Date(link.expiresAt).toISOString(),
  });

  app.openapi(setAccess, async (context) => {
    const found = await sandboxes.get(context.get("teamId"), context.req.valid("param").sandboxID);
    const sandbox = await changeAccess(services, found, context.get("by"), context.req.valid("json"));
    const allowPublicTraffic = isPublic(sandbox, teams);
    const trafficAccessToken = allowPublicTraffic
      ? undefined
      : passes.issue(trafficDoorOf(sandbox), context.get("by"));
    return context.json({ allowPublicTraffic, allowIn: sandbox.network.allowIn, trafficAccessToken }, 200);
  });

  app.openapi(createLink, async (context) => {
    const sandbox = await sandboxes.get(context.get("teamId"), context.req.valid("param").sandboxID);
    const { port, expiresIn } = context.req.valid("json");
    return context.json(
      view(sandbox, await addLink(services, sandbox, context.get("by"), port, expiresIn * 1000)),
      201,
    );
  });

  app.openapi(listLinks, async (context) => {
    const sandbox = await sandboxes.get(context.get("teamId"), context.req.valid("param").sandboxID);
    const links = liveLinks(passes, sandbox).map((link) => view(sandbox, link));
    return context.json(links, 200);
  });

  app.openapi(deleteLink, async (context) => {
    const { sandboxID, linkID } = context.req.valid("param");
    await revokeLink(
      services,
      await sandboxes.get(context.get("teamId"), sandboxID),
      context.get("by"),
      linkID,
    );
    return context.body(null, 204);
  });

  app.openapi(tunnel, async (context) => {
    const [{ incoming, outgoing }, { teamId, by }] = [context.env, context.var];
    const { sandboxID, port } = context.req.valid("param");
    const sandbox = await sandboxes.get(context.get("teamId"), sandboxID);
    if (upgradeOf(incoming)?.toLowerCase() !== TUNNEL_PROTOCOL) {
      throw new GloveboxError(
        "invalid_argument",
        `A tunnel needs the headers "Connection: Upgrade" and "Upgrade: ${TUNNEL_PROTOCOL}". ` +
          "A proxy in front must pass them on.",
      );
    }
    const connection = await dialAwake(services, sandbox, by, port, clientGone(outgoing));
    services.ledger.note({
      teamId,
      by,
      sandboxId: sandbox.id,
      type: "sandbox.tunnel_opened",
      data: { port },
    });
    // A client that reads nothing would not learn that the other end has gone.
    services.sweep.cutUnless(outgoing, () => sandboxes.find(sandbox.id) !== undefined);
    switchTo(TUNNEL_PROTOCOL, [], outgoing, connection);
    return RESPONSE_ALREADY_SENT;
  });
}
