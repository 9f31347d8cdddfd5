/** Every failure that a caller can act on. `api/` maps each code to an HTTP status and a Connect code. */
export type ErrorCode =
  /** The request is malformed, or asks for something impossible. */
  | "invalid_argument"
  /** The key, token, signature or user name is missing or wrong. */
  | "unauthenticated"
  /** No such template, file, process or route. */
  | "not_found"
  /** No such sandbox, or it has ended. Another team's sandbox is reported the same way. */
  | "sandbox_not_found"
  /** The sandbox must be running for this. */
  | "sandbox_paused"
  /** The name or path is taken, or the sandbox is in that state already. */
  | "already_exists"
  /** Other things depend on it. */
  | "in_use"
  /** Nothing in the sandbox listens on the port. */
  | "port_closed"
  /** The caller or its team may not do this, or the sandbox's kernel refused a file operation even to root. */
  | "permission_denied"
  /** The idempotency key was first used with other parameters. */
  | "idempotency_request_mismatch"
  /** A body or a result is past a stated size limit. */
  | "too_large"
  /** A stated limit on rate or concurrency was reached. */
  | "limit_reached"
  /** One of the team's quotas, which the details name. */
  | "quota_reached"
  /** The sandbox's disk, a volume or the host's disk is full. */
  | "disk_full"
  /** A command or another operation ran out of time. */
  | "deadline_exceeded"
  /** The host has no room for the sandbox. */
  | "sandbox_capacity_unavailable"
  /** The template is still being built, or the image pulled. That goes on. */
  | "template_not_ready"
  /** An image's registry cannot be reached, or keeps failing. */
  | "registry_unavailable"
  /** The blob store cannot be reached, or refused. */
  | "blob_store_unavailable"
  /** Postgres cannot be reached. */
  | "database_unavailable"
  /** In a cluster: the host that has the sandbox or the volume cannot be reached, or no host can. */
  | "host_unavailable"
  /** Stored data is missing, or is not what was stored. */
  | "corrupt"
  /** Saved memory needs another version of its lane's runtime, or another CPU. The files that go with it are whole. */
  | "memory_mismatch"
  /** The lane cannot run on this host. */
  | "lane_unavailable"
  /** Glovebox, the lane or the sandbox cannot do this. */
  | "unsupported"
  /** The host or the data folder needs the operator's attention. */
  | "misconfigured"
  /** The server failed through its own fault. Its log has the details. */
  | "internal";

/** The message names the cause and, where there is one, the fix. It is shown to users as it is. */
export class GloveboxError extends Error {
  override readonly name = "GloveboxError";
  readonly code: ErrorCode;
  /** Extra fields for the body of an error response. */
  readonly details: Record<string, unknown>;

  constructor(
    code: ErrorCode,
    message: string,
    options: ErrorOptions & { details?: Record<string, unknown> } = {},
  ) {
    super(message, options);
    this.code = code;
    this.details = options.details ?? {};
  }
}

export function invalid(message: string): GloveboxError {
  return new GloveboxError("invalid_argument", message);
}

export function serverStopping(): GloveboxError {
  return new GloveboxError("sandbox_capacity_unavailable", "The server is stopping. Try again.");
}

export function databaseUnavailable(): GloveboxError {
  return new GloveboxError(
    "database_unavailable",
    "The server cannot reach its database. Running sandboxes go on. Try again.",
    { details: { retryAfter: 1 } },
  );
}

const IN_DOUBT = Symbol("the write may have committed");

/** For a write whose fate a cluster's member never learnt. Nothing may be undone for it: the next start goes by the record. */
export function inDoubt(): GloveboxError {
  return new GloveboxError(
    "database_unavailable",
    "The server lost its database during the request. See whether it took effect.",
    { cause: IN_DOUBT },
  );
}

export function isInDoubt(error: unknown): boolean {
  return error instanceof GloveboxError && error.cause === IN_DOUBT;
}

/** In a cluster, for a sandbox or a volume that has just left the host that was asked. */
export function onTheMove(what: string): GloveboxError {
  return new GloveboxError("host_unavailable", `${what} is moving to another host. Try again.`, {
    details: { retryAfter: 1, moving: true },
  });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Whether `error` is a system error or a `GloveboxError` with one of these codes. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}
