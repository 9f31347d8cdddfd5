/** One team's HTTP requests to registries. Each of them, after every redirect too, obeys the gate's rules. */
import { type IncomingMessage, type OutgoingHttpHeaders, request } from "node:http";
import { GloveboxError, messageOf } from "../errors.ts";
import type { RuleSet } from "../gate/charter.ts";
import { type Egress, Endpoint } from "../gate/endpoint.ts";
import { readDocument } from "./documents.ts";

const MAX_REDIRECTS = 5;
const MAX_ENDPOINTS = 32;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
/** Less than this within the deadline is a stall, so that a trickle cannot keep a download's place for ever. */
const MIN_PROGRESS_BYTES = 16 * 1024;

export interface Call {
  url: URL;
  /** Whether it is for a registry that the operator named. Only then may it reach the other hosts that they named. */
  isTrusted: boolean;
  headers?: OutgoingHttpHeaders | undefined;
  /** Makes it a POST, which follows no redirect. */
  body?: string | undefined;
  signal: AbortSignal;
}

/** What may go better on another try. */
export class Setback extends GloveboxError {
  /** How long the other side asked us to wait. */
  readonly waitMs: number | undefined;
  readonly isRateLimit: boolean;

  constructor(
    message: string,
    { waitMs, isRateLimit = false }: { waitMs?: number; isRateLimit?: boolean } = {},
  ) {
    super("registry_unavailable", message);
    this.waitMs = waitMs;
    this.isRateLimit = isRateLimit;
  }
}

export interface TransportParts {
  egress: Egress;
  ruleSets: () => RuleSet[];
  trustedOrigins: ReadonlySet<string>;
  stallMs: number;
}

export class Transport {
  readonly #parts: TransportParts;
  /** Least recently used first. */
  readonly #endpoints = new Map<string, Endpoint>();

  constructor(parts: TransportParts) {
    this.#parts = parts;
  }

  async send(call: Call): Promise<Reply> {
    for (let redirects = 0; ; redirects++) {
      const reply = await this.#sendOnce(call);
      const { location } = reply.message.headers;
      if (!REDIRECTS.has(reply.status) || !location || call.body !== undefined) return reply;
      reply.discard();
      const url = URL.parse(location, call.url.href);
      if (!url || redirects === MAX_REDIRECTS)
        throw new GloveboxError(
          "registry_unavailable",
          `${call.url.host} redirects without end, or to no URL.`,
        );
      const { authorization: _authorization, ...anonymous } = call.headers ?? {};
      const isTrusted = this.#isOpened(call);
      call = { ...call, url, isTrusted, headers: url.origin === call.url.origin ? call.headers : anonymous };
    }
  }

  close(): void {
    for (const endpoint of this.#endpoints.values()) endpoint.destroy();
  }

  #isOpened({ url, isTrusted }: Call): boolean {
    return isTrusted && this.#parts.trustedOrigins.has(url.origin);
  }

  async #sendOnce(call: Call): Promise<Reply> {
    const { url, headers, body, signal } = call;
    const { stallMs } = this.#parts;
    const isOpened = this.#isOpened(call);
    if (url.protocol !== "https:" && !isOpened)
      throw new GloveboxError(
        "invalid_argument",
        `The registry leads to ${url.protocol}//${url.host}, which is not HTTPS. The operator can allow it by naming both with --registry.`,
      );
    const agent = this.#endpointFor(url, isOpened);
    let timer: NodeJS.Timeout | undefined;
    let onAbort: (() => void) | undefined;
    try {
      await agent.locate();
      signal.throwIfAborted();
      const message = await new Promise<IncomingMessage>((resolve, reject) => {
        const outgoing = request({
          agent,
          protocol: url.protocol,
          method: body === undefined ? "GET" : "POST",
          path: url.pathname + url.search,
          headers: { host: url.host, "user-agent": "glovebox", ...headers },
        });
        // A request that is still connecting reports nothing when it is destroyed.
        const fail = (error: Error): void => {
          outgoing.destroy();
          reject(error);
        };
        timer = setTimeout(() => fail(new Error("it did not answer in time")), stallMs);
        onAbort = () => fail(new Error("it was stopped"));
        signal.addEventListener("abort", onAbort);
        outgoing.on("response", resolve).on("error", reject).end(body);
      });
      return new Reply(message, url, signal, stallMs);
    } catch (error) {
      signal.throwIfAborted();
      throw explain(error, url);
    } finally {
      clearTimeout(timer);
      if (onAbort) signal.removeEventListener("abort", onAbort);
    }
  }

  /** One that is forgotten closes its connections as they go idle. */
  #endpointFor(url: URL, isOpened: boolean): Endpoint {
    const { egress, ruleSets } = this.#parts;
    const key = `${isOpened} ${url.origin}`;
    const endpoint =
      this.#endpoints.get(key) ?? new Endpoint(url, { kind: "registry", egress, ruleSets, isOpened });
    this.#endpoints.delete(key);
    this.#endpoints.set(key, endpoint);
    if (this.#endpoints.size > MAX_ENDPOINTS) this.#endpoints.delete(this.#endpoints.keys().next().value!);
    return endpoint;
  }
}

/** Its body must be read or discarded. */
export class Reply {
  readonly message: IncomingMessage;
  /** Where it came from, after any redirects. */
  readonly url: URL;
  readonly #signal: AbortSignal;
  readonly #stallMs: number;

  constructor(message: IncomingMessage, url: URL, signal: AbortSignal, stallMs: number) {
    this.message = message;
    this.url = url;
    this.#signal = signal;
    this.#stallMs = stallMs;
  }

  get status(): number {
    return this.message.statusCode!;
  }

  /** The time that the reader takes does not count towards a stall. */
  async *body(): AsyncGenerator<Buffer> {
    const { message } = this;
    const stop = (): void => void message.destroy(new Error("it stalled"));
    let [patienceMs, progress, waitingSince] = [this.#stallMs, 0, performance.now()];
    let timer = setTimeout(stop, patienceMs);
    this.#signal.addEventListener("abort", stop);
    try {
      this.#signal.throwIfAborted();
      for await (const bytes of message as AsyncIterable<Buffer>) {
        clearTimeout(timer);
        patienceMs -= performance.now() - waitingSince;
        if ((progress += bytes.length) >= MIN_PROGRESS_BYTES) [patienceMs, progress] = [this.#stallMs, 0];
        yield bytes;
        waitingSince = performance.now();
        timer = setTimeout(stop, Math.max(0, patienceMs));
      }
    } catch (error) {
      this.#signal.throwIfAborted();
      throw new Setback(`The download from ${this.url.host} broke off (${messageOf(error)}).`);
    } finally {
      clearTimeout(timer);
      this.#signal.removeEventListener("abort", stop);
      if (!message.readableEnded) message.destroy();
    }
  }

  whole(): Promise<Buffer> {
    return readDocument(`The answer from ${this.url.host}`, this.body());
  }

  /** Nothing if it is no JSON object. */
  async json(): Promise<Record<string, unknown>> {
    const text = (await this.whole()).toString();
    try {
      return Object(JSON.parse(text)) as Record<string, unknown>;
    } catch {
      return {};
    }
  }

  discard(): void {
    if (this.message.complete) this.message.resume();
    else this.message.destroy();
  }

  /** For a status that the caller has no meaning for. */
  async failure(): Promise<GloveboxError> {
    const { status, url } = this;
    const said = await this.said();
    if (status !== 408 && status !== 429 && status < 500)
      return new GloveboxError("registry_unavailable", `${url.host} answered ${status}.${said}`);
    const waitMs = parseRetryAfter(this.message.headers["retry-after"]);
    if (status !== 429) return new Setback(`${url.host} answered ${status}.${said}`, { waitMs });
    const when = waitMs ? ` for ${Math.ceil(waitMs / 1000)} s` : "";
    return new Setback(`${url.host} is limiting requests${when}. A login or a mirror may help.${said}`, {
      waitMs,
      isRateLimit: true,
    });
  }

  /** The registry's own words about a failure, as a sentence to append. No other body is ever shown. */
  async said(): Promise<string> {
    const { errors } = await this.json().catch(() => ({ errors: undefined }));
    const { message } = Object(Array.isArray(errors) && errors[0]) as { message?: unknown };
    return typeof message === "string" && message ? ` It says: ${JSON.stringify(message.slice(0, 300))}` : "";
  }
}

function parseRetryAfter(text = ""): number | undefined {
  const ms = /^\d+$/.test(text) ? 1000 * Number(text) : Date.parse(text) - Date.now();
  return Number.isNaN(ms) ? undefined : Math.max(0, ms);
}

function explain(error: unknown, { host }: URL): GloveboxError {
  if (error instanceof GloveboxError)
    return new GloveboxError(
      error.code,
      error.message.replace(/"glovebox serve --allow-private CIDR"/, '"glovebox serve --registry URL"'),
    );
  // A system error's message holds addresses, which the team may not be meant to know.
  const code = error instanceof Error && "code" in error ? String(error.code) : "";
  if (/CERT|SIGNATURE/.test(code))
    return new GloveboxError(
      "registry_unavailable",
      `The certificate of ${host} is not trusted (${code}). The operator can add its authority with --extra-ca.`,
    );
  if (/^ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG)$/.test(code))
    return new GloveboxError(
      "registry_unavailable",
      `${host} does not speak HTTPS. The operator can allow plain HTTP with --registry http://${host}.`,
    );
  return new Setback(`${host} cannot be reached (${code || messageOf(error)}).`);
}
