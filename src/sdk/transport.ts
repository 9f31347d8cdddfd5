/** Sends requests to one server, and tries again where that is safe. */
import { GloveboxError, type ServerErrorCode } from "./errors.ts";
import { backOff, type Failure, judgeRefusal, wasNeverSent } from "./retries.ts";
import type { Target } from "./target.ts";

const DEFAULT_RETRIES = 6;
const DEFAULT_REQUEST_TIMEOUT_MS = 60_000;
const MAX_TIMER_MS = 2 ** 31 - 1;

export type Method = "GET" | "POST" | "PUT" | "PATCH" | "DELETE";

/** What every call takes. */
export interface CallOptions {
  /** Ends the call and its retries. The call then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** How many more attempts may follow the first. The default is 6. */
  retries?: number | undefined;
  /** How long each attempt may take. The default is a minute, and 0 means no limit. */
  requestTimeoutMs?: number | undefined;
}

export interface RequestOptions extends CallOptions {
  /** What is undefined is left out, and a list repeats its name. */
  query?: Record<string, string | number | boolean | Date | readonly string[] | undefined>;
  /** Sent as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  /** Whether doing it twice is the same as doing it once. The default is true, except for a POST. */
  idempotent?: boolean;
}

type Reader<T> = (response: Response) => Promise<T>;

/** Keeps each value within one segment. Otherwise a link's id of ".." would address its sandbox. */
export function path(parts: TemplateStringsArray, ...values: string[]): string {
  const unusable = values.findIndex((value) => typeof value !== "string" || /^\.{0,2}$/.test(value));
  if (unusable >= 0)
    throw new GloveboxError(
      "invalid_argument",
      `${JSON.stringify(values[unusable])} is not a name or an id.`,
    );
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export class Transport {
  readonly target: Target;
  readonly retries: number;
  readonly requestTimeoutMs: number;

  constructor(target: Target, { retries, requestTimeoutMs }: CallOptions) {
    this.target = target;
    this.retries = checkedCount("retries", retries ?? DEFAULT_RETRIES);
    this.requestTimeoutMs = checkedCount("requestTimeoutMs", requestTimeoutMs ?? DEFAULT_REQUEST_TIMEOUT_MS);
  }

  json<T>(method: Method, route: string, options?: RequestOptions): Promise<T> {
    return this.send(method, route, options, readValue<T>);
  }

  /** Asks for each page only when the one before it has been used up. */
  async *pages<T>(route: string, options: RequestOptions): AsyncGenerator<T, void> {
    let nextToken: string | undefined;
    do {
      const query = { ...options.query, nextToken };
      const page = await this.send("GET", route, { ...options, query }, async (response) => ({
        items: await readValue<T[]>(response),
        nextToken: response.headers.get("x-next-token") ?? undefined,
      }));
      yield* page.items;
      ({ nextToken } = page);
    } while (nextToken);
  }

  /** An attempt lasts until `read` resolves, so an answer that breaks off is tried again like one that never came. */
  async send<T>(method: Method, route: string, options: RequestOptions = {}, read: Reader<T>): Promise<T> {
    const { idempotent = method !== "POST", signal } = options;
    const retries = checkedCount("retries", options.retries ?? this.retries);
    const request = this.#prepare(method, route, options);
    let mayHaveActed = false;
    for (let attempt = 0; ; attempt++) {
      const outcome = await this.#attempt(request, options, read);
      if ("value" in outcome) return outcome.value;
      const { error, isPassing } = outcome;
      // It is gone because an attempt whose answer was lost removed it.
      if (method === "DELETE" && mayHaveActed && error.status === 404) return undefined as T;
      mayHaveActed ||= outcome.mayHaveActed;
      if (!isPassing) throw error;
      if (mayHaveActed && !idempotent) throw outcomeUnknown(error);
      if (attempt === retries) throw error;
      await backOff(attempt, error.retryAfter, signal);
    }
  }

  #prepare(method: Method, route: string, { query = {}, body, headers }: RequestOptions): Request {
    if (!route.startsWith("/"))
      throw new GloveboxError("invalid_argument", `A route starts with "/", and "${route}" does not.`);
    const url = new URL(this.target.url + route);
    for (const [name, given] of Object.entries(query))
      for (const value of [given ?? []].flat())
        url.searchParams.append(name, value instanceof Date ? value.toISOString() : String(value));
    const request = new Request(url, {
      method,
      headers: { "x-api-key": this.target.apiKey, "x-request-id": crypto.randomUUID() },
      ...(body !== undefined && { body: JSON.stringify(body) }),
      // Following one would hand the key to wherever it leads.
      redirect: "manual",
    });
    if (body !== undefined) request.headers.set("content-type", "application/json");
    for (const [name, value] of Object.entries(headers ?? {})) request.headers.set(name, value);
    return request;
  }

  async #attempt<T>(
    request: Request,
    options: CallOptions,
    read: Reader<T>,
  ): Promise<{ value: T } | Failure> {
    const { signal } = options;
    const timeoutMs = checkedCount("requestTimeoutMs", options.requestTimeoutMs ?? this.requestTimeoutMs);
    const requestId = request.headers.get("x-request-id")!;
    const ending = new AbortController();
    const abort = (): void => ending.abort();
    const giveUp = (): void => ending.abort(new Error(`it took over ${timeoutMs} ms`));
    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    const timer = timeoutMs > 0 ? setTimeout(giveUp, Math.min(timeoutMs, MAX_TIMER_MS)) : undefined;
    try {
      const response = await fetch(request.clone(), { signal: ending.signal });
      if (!response.ok) return judgeRefusal(await errorIn(response, requestId), response);
      return { value: await read(response) };
    } catch (cause) {
      signal?.throwIfAborted();
      if (cause instanceof GloveboxError) throw cause;
      const message = `No answer came from ${this.target.url}: ${rootMessageOf(cause)}.`;
      const error = new GloveboxError("unreachable", message, { requestId, cause });
      return { error, isPassing: true, mayHaveActed: !wasNeverSent(cause) };
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
  }
}

function checkedCount(name: string, value: number): number {
  if (Number.isInteger(value) && value >= 0) return value;
  throw new GloveboxError("invalid_argument", `${name} must be a whole number from 0, not ${value}.`);
}

function rootMessageOf(thrown: unknown): string {
  if (!(thrown instanceof Error)) return String(thrown);
  const inner: unknown = thrown instanceof AggregateError ? thrown.errors[0] : thrown.cause;
  return inner ? rootMessageOf(inner) : thrown.message;
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

async function readValue<T>(response: Response): Promise<T> {
  const text = await response.text();
  const value = parse(text);
  if (value === undefined && text !== "") throw unexpected(response);
  return value as T;
}

async function errorIn(response: Response, requestId: string): Promise<GloveboxError> {
  const { status, headers } = response;
  const retryAfter = Number(headers.get("retry-after")) || undefined;
  const body = Object(parse(await response.text())) as Record<string, unknown>;
  const { error_code: code, message, code: _status, retryAfter: _retryAfter, ...details } = body;
  if (typeof code !== "string") return unexpected(response, { requestId, retryAfter });
  return new GloveboxError(code as ServerErrorCode, String(message), {
    status,
    requestId,
    retryAfter,
    details,
  });
}

function unexpected({ status, url }: Response, known: Partial<GloveboxError> = {}): GloveboxError {
  const message = `${url.split("?")[0]} answered ${status}, and not with Glovebox's JSON. Check the URL, and any proxy.`;
  return new GloveboxError("unexpected_response", message, { ...known, status });
}

function outcomeUnknown(cause: GloveboxError): GloveboxError {
  const { message, status, requestId } = cause;
  return new GloveboxError(
    "outcome_unknown",
    `${message} The server may have acted, so the call was not repeated. Look before you repeat it.`,
    { status, requestId, cause },
  );
}
