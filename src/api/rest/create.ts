/** Creating a sandbox. */
import { createHash } from "node:crypto";
import { createRoute, z } from "@hono/zod-openapi";
import { GloveboxError } from "../../errors.ts";
import type { CreateRequest } from "../../sandboxes/sandboxes.ts";
import { clientGone } from "../http.ts";
import type { Services } from "../services.ts";
import { API_KEY, type App, body, FAILURE, json } from "./route.ts";
import { ConnectedSandbox, NewSandbox } from "./schemas.ts";
import { connected } from "./views.ts";

export const DEFAULT_TIMEOUT_S = 300;

const OPTIONS = ["lane", "cpuCount", "memoryMB", "diskSizeMB"] as const;
const PREFIX = "glovebox.";

type Fields = z.infer<typeof NewSandbox>;

export function addCreateRoutes(app: App, services: Services): void {
  for (const path of ["/v2/sandboxes", "/sandboxes"]) {
    const route = createRoute({
      method: "post",
      path,
      summary: "Create a sandbox",
      security: API_KEY,
      request: { body: body(NewSandbox) },
      parameters: [{ name: "Idempotency-Key", in: "header", schema: { type: "string", maxLength: 255 } }],
      responses: { 201: json(ConnectedSandbox, "The sandbox, ready for commands."), ...FAILURE },
    });
    app.openapi(route, async (context) => {
      const fields = context.req.valid("json");
      const request = toCreateRequest(fields);
      const key = context.req.header("idempotency-key");
      if (key && key.length > 255) throw invalid("An Idempotency-Key has 255 characters at most.");
      const sandbox = await (key
        ? services.sandboxes.createOnce(context.get("teamId"), request, {
            key,
            requestSha256: fingerprint(fields),
          })
        : services.sandboxes.create(context.get("teamId"), request, clientGone(context.env.outgoing)));
      return context.json(connected(sandbox, services.domain), 201);
    });
  }
}

function toCreateRequest(fields: Fields): CreateRequest {
  const { lane, cpuCount, memoryMB, diskSizeMB } = withMetadataOptions(fields);
  return {
    template: fields.templateID,
    lane,
    resources: { cpuCount, memoryMiB: memoryMB, diskMiB: diskSizeMB },
    timeoutMs: (fields.timeout ?? DEFAULT_TIMEOUT_S) * 1000,
    metadata: fields.metadata ?? {},
    env: fields.envVars ?? {},
    network: {
      allowInternetAccess: fields.allow_internet_access ?? undefined,
      denyOut: fields.network?.denyOut ?? undefined,
      allowPublicTraffic: fields.network?.allowPublicTraffic ?? undefined,
    },
  };
}

/** A stock SDK cannot send extra fields, so it says the same in metadata. A misspelt limit must not go unnoticed. */
function withMetadataOptions(fields: Fields): Fields {
  const merged = { ...fields };
  for (const [key, text] of Object.entries(fields.metadata ?? {})) {
    if (!key.trim().toLowerCase().startsWith(PREFIX)) continue;
    const name = OPTIONS.find((option) => (PREFIX + option).toLowerCase() === key.trim().toLowerCase());
    if (!name) {
      throw invalid(
        `The metadata key "${key}" is no option. There are: ${OPTIONS.map((option) => PREFIX + option).join(", ")}.`,
      );
    }
    if (name !== "lane" && !/^\s*\d+\s*$/.test(text))
      throw invalid(`${key} must be a whole number, not "${text}".`);
    const value = name === "lane" ? text.trim().toLowerCase() : Number(text);
    if ((merged[name] ?? value) !== value)
      throw invalid(`${name} is given twice, with different values. Give it once.`);
    Object.assign(merged, { [name]: value });
  }
  return merged;
}

/** Of what was sent, so that it holds across upgrades, and whatever the order of the keys. */
function fingerprint(fields: Fields): string {
  const sorted = (_key: string, value: unknown): unknown =>
    value && typeof value === "object"
      ? Object.fromEntries(Object.entries(value).toSorted(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return createHash("sha256").update(JSON.stringify(fields, sorted)).digest("hex");
}

function invalid(message: string): GloveboxError {
  return new GloveboxError("invalid_argument", message);
}
