/** The control plane's wire shapes: E2B's, and the few fields that Glovebox adds. */
import { z } from "@hono/zod-openapi";
import { textSize, Variables } from "../variables.ts";
import { NetworkView, NewNetwork } from "./network-schemas.ts";

const MAX_TIMEOUT_S = 365 * 24 * 3600;

const Seconds = z.int().min(0).max(MAX_TIMEOUT_S).describe("Seconds from now.");
const Count = z.int().positive();
const Time = z.iso.datetime();

const isEmpty = (value: unknown): boolean =>
  !value || (typeof value === "object" && Object.keys(value).length === 0);

/** A field that Glovebox cannot honour. SDKs send empty values for such fields, and those ask for nothing. */
const unsupported = (feature: string): z.ZodType =>
  z
    .unknown()
    .refine(isEmpty, { error: `Glovebox does not support ${feature}. Leave it out` })
    .optional()
    .describe("Refused unless it is empty.");

export const NewSandbox = z
  .strictObject({
    templateID: z.string().min(1).max(256),
    timeout: Seconds.nullish(),
    metadata: z
      .record(z.string(), z.string())
      .refine((metadata) => textSize(metadata) <= 64 * 1024, { error: "it must be 64 KiB at most" })
      .nullish()
      .describe(
        "The keys glovebox.lane, .cpuCount, .memoryMB, .diskSizeMB, .policy and .allowIn act as the fields of those names, and .maxConnections, .maxBytesPerSecond and .maxTotalBytes as the network's limits.",
      ),
    envVars: Variables.nullish(),
    secure: z.boolean().nullish().describe("Every sandbox needs its token, whatever this says."),
    allow_internet_access: z.boolean().nullish(),
    network: NewNetwork.nullish(),
    autoPause: unsupported("pausing"),
    autoPauseMemory: z.boolean().nullish(),
    autoResume: z.strictObject({ enabled: unsupported("pausing") }).nullish(),
    volumeMounts: unsupported("volumes"),
    mcp: unsupported("the MCP gateway"),
    iam: z.strictObject({ tokens: unsupported("identity tokens") }).nullish(),
    lane: z.string().max(64).optional(),
    cpuCount: Count.optional(),
    memoryMB: Count.optional(),
    diskSizeMB: Count.optional(),
  })
  .openapi("NewSandbox");

export const NewTimeout = z.object({ timeout: Seconds });
export const Reconnection = z.object({
  timeout: Seconds.nullish(),
  memory: z.literal(true, { error: "Glovebox cannot boot a running sandbox afresh. Leave it out" }).nullish(),
});
export const NewResources = z.strictObject({ cpuCount: Count.optional(), memoryMB: Count.optional() });

const Identity = {
  sandboxID: z.string(),
  templateID: z.string(),
  alias: z.string(),
  clientID: z.string(),
  envdVersion: z.string(),
};
const Access = { domain: z.string(), envdAccessToken: z.string() };

export const ConnectedSandbox = z
  .object({
    ...Identity,
    ...Access,
    trafficAccessToken: z.string().optional().describe("Opens previews that are not public."),
  })
  .openapi("Sandbox");

export const ListedSandbox = z
  .object({
    ...Identity,
    startedAt: Time,
    endAt: Time,
    state: z.literal("running"),
    lane: z.string(),
    cpuCount: Count,
    memoryMB: Count,
    diskSizeMB: Count,
    metadata: z.record(z.string(), z.string()),
    volumeMounts: z.array(z.object({ name: z.string(), path: z.string() })),
  })
  .openapi("ListedSandbox");

export const SandboxDetail = ListedSandbox.extend({
  ...Access,
  allowInternetAccess: z.boolean().optional(),
  network: NetworkView,
  lifecycle: z.object({ onTimeout: z.literal("kill"), autoResume: z.boolean() }),
}).openapi("SandboxDetail");

export const Metric = z
  .object({
    timestamp: Time,
    timestampUnix: z.int(),
    cpuCount: Count,
    cpuUsedPct: z.number(),
    memUsed: z.int(),
    memTotal: z.int(),
    memCache: z.int(),
    diskUsed: z.int(),
    diskTotal: z.int(),
  })
  .openapi("SandboxMetric");

export const SandboxEvent = z
  .object({ type: z.string(), at: Time, data: z.unknown() })
  .openapi("SandboxEvent");

export const ErrorBody = z
  .object({
    code: z.int().describe("The HTTP status."),
    message: z.string(),
    error_code: z.string(),
    endReason: z.string().optional().describe("Why the sandbox ended."),
    endedAt: Time.optional(),
  })
  .openapi("Error");
