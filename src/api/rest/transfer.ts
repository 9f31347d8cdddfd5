/** Exporting a snapshot to a file, and importing one. */
import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { createRoute, z } from "@hono/zod-openapi";
import type { Logger } from "pino";
import { GloveboxError, hasCode } from "../../errors.ts";
import { Holds } from "../../holds.ts";
import { exportSnapshot, OMISSIONS, SNAPSHOT_FORMAT } from "../../sandboxes/export.ts";
import { importSnapshot } from "../../sandboxes/import.ts";
import { SectionReader } from "../../sections.ts";
import { chunksOf, MAX_TRANSFER_STALL_MS } from "../http.ts";
import type { Services } from "../services.ts";
import { type App, FAILURE, FILE, json, MEMBER } from "./route.ts";
import { BY_REFERENCE, SnapshotView, snapshotView } from "./snapshots.ts";
import { checkManifest, MAX_MANIFEST_BYTES } from "./transfer-schemas.ts";

/** Its body is a file, and not JSON. */
export const IMPORT_PATH = "/snapshots/import";

/** Each holds a process or a file for as long as its client likes. */
const MAX_TRANSFERS_PER_TEAM = 8;
/** Many clients read no answer until they have sent everything, so a refusal waits this long for them. */
const DISCARD_MS = 30_000;

const exportRoute = createRoute({
  method: "get",
  path: "/snapshots/{snapshotID}/export",
  summary: "Download a snapshot as one file",
  security: MEMBER,
  request: {
    params: BY_REFERENCE,
    query: z.object({
      template: z
        .stringbool()
        .default(true)
        .describe(
          "False leaves out the template's layers, for an installation that has the same build. A pulled image's stay in.",
        ),
    }),
  },
  responses: {
    200: {
      content: FILE,
      description:
        "The file. Memory, variables, secret grants, header rules and the egress proxy are left out, and Glovebox-Omitted lists those that the snapshot has.",
    },
    ...FAILURE,
  },
});

const Imported = SnapshotView.extend({
  omitted: z.array(z.enum(OMISSIONS)).describe("The settings that the export left out."),
}).openapi("ImportedSnapshot");

const importRoute = createRoute({
  method: "post",
  path: IMPORT_PATH,
  summary: "Make a snapshot from an exported file",
  security: MEMBER,
  request: { query: z.object({ name: z.string().max(512).optional() }) },
  requestBody: { required: true, content: FILE },
  responses: { 201: json(Imported, "It is on the host's disk."), ...FAILURE },
});

export function addTransferRoutes(app: App, services: Services): void {
  const transfers = new Holds();

  async function counted<T>(teamId: string, transfer: () => Promise<T>): Promise<T> {
    if (transfers.count(teamId) >= MAX_TRANSFERS_PER_TEAM) {
      throw new GloveboxError(
        "limit_reached",
        `The team has ${MAX_TRANSFERS_PER_TEAM} exports and imports under way, which is the most. Wait for one to end.`,
      );
    }
    const release = transfers.take([teamId]);
    return transfer().finally(release);
  }

  app.openapi(exportRoute, (context) =>
    counted(context.get("teamId"), async () => {
      const snapshot = services.snapshots.get(context.get("teamId"), context.req.valid("param").snapshotID);
      context.env.incoming.socket.setTimeout(MAX_TRANSFER_STALL_MS);
      if (context.req.method === "HEAD") return context.body(null, 200);
      services.sweep.cutUnless(
        context.env.outgoing,
        () => !!services.snapshots.find(snapshot.teamId, snapshot.id),
      );
      const withTemplate = context.req.valid("query").template;
      const { omitted, bytes, release } = await exportSnapshot(services, snapshot, {
        withTemplate,
        by: context.get("by"),
      });
      const headers = {
        "content-type": "application/octet-stream",
        "content-disposition": `attachment; filename="${snapshot.id}.glovebox"`,
        "glovebox-omitted": [...omitted, ...(snapshot.seed.memory ? ["memory"] : [])].join(", "),
      };
      await sendFile(context.env.outgoing.writeHead(200, headers), bytes, services.log).finally(release);
      return RESPONSE_ALREADY_SENT;
    }),
  );

  app.openapi(importRoute, async (context) => {
    const [teamId, name] = [context.get("teamId"), context.req.valid("query").name || undefined];
    context.env.incoming.socket.setTimeout(MAX_TRANSFER_STALL_MS);
    const file = new SectionReader(chunksOf(context.env.incoming), SNAPSHOT_FORMAT);
    try {
      return await counted(teamId, async () => {
        const manifest = checkManifest(await file.manifest(MAX_MANIFEST_BYTES));
        const snapshot = await importSnapshot(services, {
          teamId,
          by: context.get("by"),
          name,
          manifest,
          file,
        });
        return context.json({ ...snapshotView(snapshot, services), omitted: manifest.omitted }, 201);
      });
    } catch (error) {
      await Promise.race([file.discardRest(), sleep(DISCARD_MS, undefined, { ref: false })]);
      throw error;
    }
  });
}

/** A failure cuts the connection, which tells the client that the file is not whole. */
async function sendFile(response: ServerResponse, bytes: AsyncIterable<Buffer>, log: Logger): Promise<void> {
  await pipeline(bytes, response).catch((error: unknown) => {
    const isClientGone = hasCode(
      error,
      "ERR_STREAM_PREMATURE_CLOSE",
      "ERR_STREAM_DESTROYED",
      "ECONNRESET",
      "EPIPE",
    );
    if (!isClientGone) log.error({ err: error }, "an export failed");
  });
}
