/** Gets one image's parts from its mirrors and its registry, and tries again through setbacks. */
import { setTimeout as sleep } from "node:timers/promises";
import { GloveboxError } from "../errors.ts";
import type { Descriptor } from "./documents.ts";
import type { BlobSource, StoredLayer } from "./manifests.ts";
import type { Repository } from "./repository.ts";
import { type Reply, Setback } from "./transport.ts";

const MANIFEST_TYPES = [
  "application/vnd.oci.image.index.v1+json",
  "application/vnd.oci.image.manifest.v1+json",
  "application/vnd.docker.distribution.manifest.list.v2+json",
  "application/vnd.docker.distribution.manifest.v2+json",
].join(", ");

const MAX_ROUNDS = 5;
/** A rate limit takes longer to pass than a fault. */
const RATE_LIMIT_FACTOR = 8;
const MAX_WAIT_MS = 60_000;
/** A download that got this much further has its tries back. */
const FRESH_START_BYTES = 1024 * 1024;

export interface FetcherParts {
  /** The mirrors, then the registry itself. */
  repositories: Repository[];
  /** By origin, when it may be asked again. A team's pulls share this, so that one 429 holds back them all. */
  pauses: { get(origin: string): number | undefined; set(origin: string, until: number): unknown };
  firstRetryMs: number;
  signal: AbortSignal;
}

export class Fetcher implements BlobSource {
  readonly #parts: FetcherParts;
  /** The last one that answered comes first. */
  #order: Repository[];

  constructor(parts: FetcherParts) {
    this.#parts = parts;
    this.#order = parts.repositories;
  }

  /** `check` is also given the digest that the registry claims. */
  document(
    kind: "manifests" | "blobs",
    version: string,
    check: (bytes: Buffer, claimed: string | undefined) => void,
  ): Promise<Buffer> {
    const { signal } = this.#parts;
    return this.#persist(signal, new Tries(), async (repository) => {
      const reply = await repository.get(
        `${kind}/${version}`,
        kind === "blobs" ? {} : { accept: MANIFEST_TYPES },
        signal,
      );
      const bytes = await reply.whole();
      check(bytes, reply.message.headersDistinct["docker-content-digest"]?.[0]);
      return bytes;
    });
  }

  layer({ digest, size }: Descriptor): StoredLayer {
    const { repositories } = this.#parts;
    const used = new Set<Repository>();
    const distrusted = new Map<Repository, GloveboxError>();
    return {
      digest,
      size,
      read: (signal) => this.#download(digest, size, signal, new Tries(distrusted), used),
      distrust: () => {
        const mirrors = repositories.slice(0, -1).filter((mirror) => used.delete(mirror));
        for (const mirror of mirrors)
          distrusted.set(
            mirror,
            new GloveboxError("registry_unavailable", `${mirror.url.host} has a damaged copy.`),
          );
        return mirrors.length > 0;
      },
    };
  }

  /** Goes on from where it broke off. */
  async *#download(
    digest: string,
    size: number,
    signal: AbortSignal,
    tries: Tries,
    used: Set<Repository>,
  ): AsyncGenerator<Buffer> {
    let [offset, freshAt] = [0, 0];
    do {
      const { reply, repository, start } = await this.#persist(signal, tries, async (repository) => {
        const reply = await repository.get(
          `blobs/${digest}`,
          offset > 0 ? { range: `bytes=${offset}-` } : {},
          signal,
        );
        return { reply, repository, start: startOf(reply, offset) };
      });
      used.add(repository);
      try {
        let position = start;
        for await (const bytes of reply.body()) {
          const fresh = bytes.subarray(offset - position);
          position += bytes.length;
          offset += fresh.length;
          if (fresh.length > 0) yield fresh;
        }
        // Without a length, an end cannot be told from a broken connection.
        if (offset >= size || (reply.status === 200 && reply.message.headers["content-length"])) return;
        throw new Setback(`The download from ${reply.url.host} ended early.`);
      } catch (error) {
        if (!(error instanceof Setback)) throw error;
        if (offset - freshAt >= FRESH_START_BYTES) [tries.rounds, freshAt] = [0, offset];
        tries.failures.set(repository, error);
        this.#order = [...this.#order.filter((other) => other !== repository), repository];
        if (offset < size) await this.#rest(signal, tries);
      }
    } while (offset < size);
  }

  /** Asks each repository in turn, in rounds, for as long as one of them has had only setbacks. */
  async #persist<T>(
    signal: AbortSignal,
    tries: Tries,
    ask: (repository: Repository) => Promise<T>,
  ): Promise<T> {
    const { pauses } = this.#parts;
    for (;;) {
      const hopeful = this.#order.filter((each) => tries.hasHope(each));
      // A pause that another pull began costs this one no try.
      const sharedMs = Math.min(...hopeful.map((each) => this.#pauseOf(each)));
      if (hopeful.length > 0 && sharedMs > 0 && (tries.waitedMs += sharedMs) < MAX_ROUNDS * MAX_WAIT_MS) {
        await sleep(sharedMs + this.#backoff(tries), undefined, { signal }).catch(() =>
          signal.throwIfAborted(),
        );
        continue;
      }
      for (const repository of hopeful) {
        if (this.#pauseOf(repository) > 0) continue;
        try {
          const result = await ask(repository);
          this.#order = [repository, ...this.#order.filter((other) => other !== repository)];
          return result;
        } catch (error) {
          if (signal.aborted || !(error instanceof GloveboxError)) throw error;
          const isTooLong = error instanceof Setback && (error.waitMs ?? 0) > MAX_WAIT_MS;
          tries.failures.set(repository, isTooLong ? new GloveboxError(error.code, error.message) : error);
          if (!(error instanceof Setback) || isTooLong) continue;
          const waitMs = error.waitMs ?? (error.isRateLimit ? RATE_LIMIT_FACTOR * this.#backoff(tries) : 0);
          if (waitMs > this.#pauseOf(repository))
            pauses.set(repository.url.origin, performance.now() + waitMs);
        }
      }
      await this.#rest(signal, tries);
    }
  }

  /** Waits for the next round, or gives up. */
  async #rest(signal: AbortSignal, tries: Tries): Promise<void> {
    const { repositories } = this.#parts;
    const hopeful = repositories.filter((each) => tries.hasHope(each));
    const backoffMs = this.#backoff(tries);
    const pauses = hopeful.map((each) => this.#pauseOf(each));
    // The last round is one in which every place can be asked.
    const pauseMs = tries.rounds === MAX_ROUNDS - 2 ? Math.max(...pauses) : Math.min(...pauses);
    if (hopeful.length === 0 || ++tries.rounds === MAX_ROUNDS) throw tries.verdict(repositories);
    await sleep(pauseMs + backoffMs, undefined, { signal }).catch(() => signal.throwIfAborted());
  }

  /** With jitter, so that pulls that failed together do not come back together. */
  #backoff({ rounds }: Tries): number {
    return this.#parts.firstRetryMs * 2 ** rounds * (0.75 + Math.random() / 2);
  }

  #pauseOf({ url }: Repository): number {
    return Math.max(0, (this.#parts.pauses.get(url.origin) ?? 0) - performance.now());
  }
}

/** How the tries for one part have gone. */
class Tries {
  rounds = 0;
  waitedMs = 0;
  readonly failures: Map<Repository, GloveboxError>;

  constructor(failures: Iterable<[Repository, GloveboxError]> = []) {
    this.failures = new Map(failures);
  }

  hasHope(repository: Repository): boolean {
    const failure = this.failures.get(repository);
    return !failure || failure instanceof Setback;
  }

  /** The registry's own failure, followed by its mirrors'. */
  verdict(repositories: Repository[]): GloveboxError {
    const [own, ...mirrors] = repositories
      .map((each) => this.failures.get(each) ?? new Setback(`${each.url.host} is limiting requests.`))
      .toReversed();
    const messages = [own!.message, ...mirrors.map(({ message }) => `As for a mirror: ${message}`)];
    return new GloveboxError(own!.code, messages.join(" "));
  }
}

/** A server may ignore the range, and begin at the beginning. */
function startOf(reply: Reply, offset: number): number {
  if (reply.status === 200) return 0;
  const start = Number(/^bytes (\d+)-/.exec(reply.message.headers["content-range"] ?? "")?.[1]);
  if (start <= offset) return start;
  reply.discard();
  throw new Setback(`${reply.url.host} sent another range than it was asked for.`);
}
