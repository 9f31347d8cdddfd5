/** How each error appears over HTTP and over Connect. */
import type { IncomingMessage } from "node:http";
import type { Logger } from "pino";
import type { z } from "zod";
import { type ErrorCode, GloveboxError } from "../errors.ts";
import { ChannelClosedError } from "../guest/channel.ts";
import { ProtocolError } from "../guest/protocol.ts";
import { notFound } from "../sandboxes/sandbox.ts";
import { factsOf } from "./telemetry/facts.ts";

export const ERROR_FORMS = {
  invalid_argument: { status: 400, connect: "invalid_argument" },
  unauthenticated: { status: 401, connect: "unauthenticated" },
  permission_denied: { status: 403, connect: "permission_denied" },
  not_found: { status: 404, connect: "not_found" },
  sandbox_not_found: { status: 404, connect: "unavailable" },
  sandbox_paused: { status: 409, connect: "unavailable" },
  already_exists: { status: 409, connect: "already_exists" },
  in_use: { status: 409, connect: "failed_precondition" },
  idempotency_request_mismatch: { status: 409, connect: "aborted" },
  too_large: { status: 413, connect: "invalid_argument" },
  limit_reached: { status: 429, connect: "resource_exhausted" },
  quota_reached: { status: 429, connect: "resource_exhausted" },
  internal: { status: 500, connect: "internal" },
  misconfigured: { status: 500, connect: "internal" },
  corrupt: { status: 500, connect: "data_loss" },
  unsupported: { status: 501, connect: "unimplemented" },
  port_closed: { status: 502, connect: "unavailable" },
  sandbox_capacity_unavailable: { status: 503, connect: "unavailable" },
  memory_mismatch: { status: 409, connect: "failed_precondition" },
  lane_unavailable: { status: 503, connect: "unavailable" },
  template_not_ready: { status: 503, connect: "unavailable" },
  registry_unavailable: { status: 503, connect: "unavailable" },
  blob_store_unavailable: { status: 503, connect: "unavailable" },
  database_unavailable: { status: 503, connect: "unavailable" },
  host_unavailable: { status: 503, connect: "unavailable" },
  deadline_exceeded: { status: 504, connect: "deadline_exceeded" },
  disk_full: { status: 507, connect: "resource_exhausted" },
} as const satisfies Record<ErrorCode, { status: number; connect: string }>;

/** Logs what is our own fault, and keeps its details from the client. */
export function toPublicError(thrown: unknown, log: Logger, request: IncomingMessage): GloveboxError {
  const facts = factsOf(request);
  facts.error = publicFormOf(thrown, () =>
    log.error({ requestId: facts.id, err: thrown }, "a request failed"),
  );
  return facts.error;
}

function publicFormOf(error: unknown, logIt: () => void): GloveboxError {
  if (error instanceof ChannelClosedError || error instanceof ProtocolError) return notFound();
  if (error instanceof GloveboxError) {
    if (error.code === "internal" && error.cause) logIt();
    return error;
  }
  const isClientGone = error instanceof Error && (error.name === "AbortError" || error.message === "aborted");
  if (!isClientGone) logIt();
  return new GloveboxError("internal", "The server failed unexpectedly. Its log has the details.");
}

/** The SDKs read the status from `code`, not from the status line. */
export function errorBody(
  { code, message, details }: GloveboxError,
  status: number = ERROR_FORMS[code].status,
): { code: number; message: string; error_code: ErrorCode } {
  return { code: status, message, error_code: code, ...details };
}

/** An SDK that tried again would run into its own timeout, and lose the message. */
const NOT_RETRIED: ErrorCode[] = [
  "lane_unavailable",
  "blob_store_unavailable",
  "host_unavailable",
  "template_not_ready",
  "registry_unavailable",
];

const MAX_RETRIED_WAIT_S = 10;

export function retryHeaders({ code, details }: GloveboxError): Record<string, string> {
  if (typeof details.retryAfter === "number") {
    const isFarOff = details.retryAfter > MAX_RETRIED_WAIT_S;
    return { "retry-after": String(details.retryAfter), ...(isFarOff && { "should-retry": "false" }) };
  }
  if (NOT_RETRIED.includes(code)) return { "should-retry": "false" };
  return code === "sandbox_capacity_unavailable" || code === "limit_reached" ? { "retry-after": "1" } : {};
}

export function invalidRequest({ issues }: z.ZodError, what = "request"): GloveboxError {
  const problems = issues
    .slice(0, 5)
    .map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message));
  return new GloveboxError(
    "invalid_argument",
    `The ${what} is invalid. ${problems.join("; ").slice(0, 2000)}`,
  );
}

export function validate<T>(schema: z.ZodType<T>, value: unknown): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw invalidRequest(result.error);
}
