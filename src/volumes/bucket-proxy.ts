/** Speaks S3 to a bucket volume's mounts, and signs for them, so that the keys stay in the server. */
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { bodyOf, causeOf, S3Client, S3Refusal, urlOf } from "../blobs/s3-client.ts";
import { GloveboxError } from "../errors.ts";
import type { RuleSet } from "../gate/charter.ts";
import { type Egress, Endpoint } from "../gate/endpoint.ts";
import type { Bucket } from "../s3-bucket.ts";
import { admit, headersToReturn } from "./bucket-calls.ts";
import { listing, rewriteListing } from "./bucket-listing.ts";

/** A thousand of the longest keys, with what S3 says of each. */
const MAX_LISTING_BYTES = 4 * 1024 * 1024;
const IDLE_MS = 60_000;
const REPORT_EVERY_MS = 60_000;

interface Surroundings {
  egress: Egress;
  ruleSets: () => RuleSet[];
  /** A sandbox sees only an error number, so this is the one place that tells why. */
  onFailure: (reason: string) => void;
}

export class BucketProxy {
  readonly #prefix: string;
  readonly #endpoint: Endpoint;
  readonly #client: S3Client;
  readonly #onFailure: (reason: string) => void;
  readonly #servers: Server[] = [];
  #reportedAt = -Infinity;

  constructor(bucket: Bucket, { egress, ruleSets, onFailure }: Surroundings) {
    this.#prefix = bucket.prefix;
    this.#endpoint = new Endpoint(urlOf(bucket), { kind: "S3 endpoint", egress, ruleSets });
    this.#client = new S3Client(bucket, this.#endpoint);
    this.#onFailure = onFailure;
  }

  /** Fails, with words for the team, unless the bucket can be listed. */
  async check(signal: AbortSignal): Promise<void> {
    await this.#list({ prefix: "", "max-keys": "1" }, signal).catch((error: unknown) => {
      if (error instanceof GloveboxError) throw error;
      const cause = signal.aborted ? "its endpoint did not answer in time" : causeOf(error);
      throw new GloveboxError("invalid_argument", `The bucket cannot be listed: ${cause}.`);
    });
  }

  /** The caller has it listen. */
  makeServer(isReadOnly: boolean): Server {
    // An upload takes as long as it takes.
    const server = createServer({ requestTimeout: 0, keepAliveTimeout: IDLE_MS }, (request, response) => {
      const left = new AbortController();
      response.once("close", () => response.writableFinished || left.abort());
      void this.#answer(request, response, isReadOnly, left.signal);
    });
    this.#servers.push(server);
    return server;
  }

  close(): void {
    for (const server of this.#servers) server.close().closeAllConnections();
    this.#endpoint.destroy();
  }

  async #answer(
    request: IncomingMessage,
    response: ServerResponse,
    isReadOnly: boolean,
    signal: AbortSignal,
  ): Promise<void> {
    let admitted;
    try {
      admitted = admit(request, isReadOnly);
      if (admitted.kind === "list") {
        // s3fs starts with a bare list, and quits if that fails. A mount must outlast an outage.
        const page = "prefix" in admitted.query ? await this.#list(admitted.query, signal) : listing("");
        return reply(response, 200, page);
      }
      const { call, copiedKey } = admitted;
      // s3fs changes a folder's mode or owner by copying its empty marker onto itself, which some stores refuse.
      const rewritesMarker = copiedKey === call.key && copiedKey?.endsWith("/");
      const source = copiedKey &&
        !rewritesMarker && { "x-amz-copy-source": this.#client.sourceOf(copiedKey) };
      await this.#endpoint.locate();
      const headers = { ...call.headers, ...source };
      const answer = await this.#client.send({ ...call, headers, body: request, signal });
      await pipeline(answer, response.writeHead(answer.statusCode!, headersToReturn(answer)));
    } catch (error) {
      const { status, s3Code = "Error" } = refusalFor(error);
      const isRoutine = !admitted || signal.aborted || (status === 404 && s3Code !== "NoSuchBucket");
      if (!isRoutine) this.#report(error);
      if (response.headersSent) return void response.destroy();
      request.unpipe().resume();
      reply(
        response,
        status,
        `<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>${s3Code}</Code></Error>`,
      );
    }
  }

  async #list({ prefix: asked = "", ...rest }: Record<string, string>, signal: AbortSignal): Promise<string> {
    await this.#endpoint.locate();
    const query = { ...rest, "list-type": "2", prefix: this.#prefix + asked };
    const answer = await this.#client.send({ method: "GET", query, signal });
    return rewriteListing(String(await bodyOf(answer, MAX_LISTING_BYTES)), this.#prefix, asked);
  }

  #report(error: unknown): void {
    if (performance.now() - this.#reportedAt < REPORT_EVERY_MS) return;
    this.#reportedAt = performance.now();
    this.#onFailure(error instanceof GloveboxError ? "the gate's rules refuse its endpoint" : causeOf(error));
  }
}

/** s3fs tries again after a 503. */
function refusalFor(error: unknown): S3Refusal {
  if (error instanceof S3Refusal) return error.status >= 400 ? error : new S3Refusal(502, "Redirected");
  return error instanceof GloveboxError
    ? new S3Refusal(403, "AccessDenied")
    : new S3Refusal(503, "Unreachable");
}

function reply(response: ServerResponse, status: number, xml: string): void {
  const headers = { "content-type": "application/xml", "content-length": Buffer.byteLength(xml) };
  response.writeHead(status, headers).end(xml);
}
