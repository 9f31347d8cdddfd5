/** One job for each built-in template that has been asked for. It builds the template if it must. */
import type { Logger } from "pino";
import { GloveboxError } from "../errors.ts";
import type { BuildOptions } from "./derived-template.ts";
import type { Image, Job } from "./image.ts";

/** Until then a failure is the answer, so that callers who retry do not keep the host building. */
const RETRY_MS = 60_000;

type Provide = (name: string, options: BuildOptions) => Promise<Image>;

export class FirstUses {
  readonly #jobs = new Map<string, Job<Image>>();
  readonly #closing = new AbortController();
  readonly #provide: Provide;
  readonly #log: Logger | undefined;

  constructor(provide: Provide, log: Logger | undefined) {
    this.#provide = provide;
    this.#log = log;
  }

  jobFor(name: string): Job<Image> {
    let job = this.#jobs.get(name);
    if (!job) this.#jobs.set(name, (job = this.#start(name)));
    return job;
  }

  async close(): Promise<void> {
    this.#closing.abort(
      new GloveboxError("template_not_ready", "The server is stopping. Try again once it is back."),
    );
    await Promise.allSettled([...this.#jobs.values()].map(({ result }) => result));
  }

  #start(name: string): Job<Image> {
    const { signal } = this.#closing;
    let progress = "starting";
    const report: BuildOptions["report"] = (step, count) => {
      progress =
        step.charAt(0).toLowerCase() + step.slice(1) + (count ? `, ${count.done} of ${count.total}` : "");
    };
    const result = this.#provide(name, { report, signal }).catch((cause: unknown) => {
      signal.throwIfAborted();
      this.#log?.error({ err: cause, template: name }, "a built-in template could not be built");
      setTimeout(() => this.#jobs.delete(name), RETRY_MS).unref();
      // The cause names the host's mirrors, proxies and folders, which are not every team's to know.
      throw new GloveboxError(
        "misconfigured",
        `The template "${name}" could not be built (${progress}). The server's log has the reason, and so does "glovebox setup ${name}" on its host. A call tries again a minute after the failure.`,
      );
    });
    // Everyone who asked may have stopped waiting.
    result.catch(() => undefined);
    return { result, progress: () => progress };
  }
}
