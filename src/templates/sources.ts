/** Finds what a name stands for: a team's template, a built-in one, or an image in a registry. */
import { GloveboxError, hasCode, messageOf } from "../errors.ts";
import type { Release } from "../holds.ts";
import type { Job, Templates } from "../images/image.ts";
import { type GpuRequest, parseGpuRequest } from "../lanes/gpus.ts";
import type { Resources } from "../lanes/lane.ts";
import type { Layers } from "../layers/layers.ts";
import { type Stack, stackOf } from "../layers/stack.ts";
import type { Author } from "../ledger/events.ts";
import type { Reference } from "../oci/reference.ts";
import type { Registries } from "../oci/registries.ts";
import type { Teams } from "../teams/teams.ts";
import { buildAt, type Catalogue, noBuild, type Template } from "./catalogue.ts";
import { type ChoiceParts, unlessWeaker } from "./lane-choice.ts";
import { DEFAULT_TAG, mayBeBuiltIn, type Named, splitName, unsupportedHint, withTag } from "./names.ts";
import { imageOfPulled, type Pulls } from "./pulls.ts";

/** Both are within the SDKs' timeout of a minute. A pull may well end by then, and a build will not. */
const [PULL_PATIENCE_MS, BUILD_PATIENCE_MS] = [50_000, 10_000];
const REPORT_MS = 250;
const MAX_NAMED = 20;

export interface Origin {
  kind: "built-in" | "template" | "image";
  /** What the team that asked calls it. */
  template: string;
  /** Whose it is, and what they call it. A built-in template has an empty id. */
  owner: { teamId: string; template: string };
  stack: Stack;
  resources: Partial<Resources>;
  lane?: string | undefined;
  /** None of its sandboxes may have less. */
  gpu?: GpuRequest | undefined;
  /** Whether the name still stands for it. */
  isCurrent(): boolean;
  release: Release;
}

export interface Waiting {
  signal?: AbortSignal | undefined;
  /** With this the wait has no limit. */
  report?: ((progress: string) => void) | undefined;
  /** Asks an image's registry even if the image is here. */
  refreshes?: boolean | undefined;
  /** Where an image is prepared, which runs its programs. Absent means the lane that the team gets unasked. */
  lane?: string | undefined;
  by?: Author;
}

interface Parts extends ChoiceParts {
  templates: Templates;
  catalogue: Catalogue;
  pulls: Pulls;
  registries: Registries;
  layers: Layers;
  teams: Teams;
}

export class Sources {
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** Fails with `template_not_ready` if a build or a pull takes too long. That goes on. */
  async resolve(teamId: string, reference: string, waiting: Waiting = {}): Promise<Origin> {
    const found = await this.findTemplate(teamId, reference, waiting);
    if (found) return found;
    const named = splitName(reference);
    const image = this.#asImage(reference, named);
    if (!image) throw await this.#notFound(teamId, reference);
    return this.#pull(teamId, image, waiting).catch(async (error: unknown) => {
      // It may have been meant as a template, and the registry's answer would then only puzzle.
      if (!image.isShort || !hasCode(error, "not_found", "permission_denied", "registry_unavailable"))
        throw error;
      if (named.team !== undefined && hasCode(error, "registry_unavailable")) throw error;
      throw await this.#notFound(teamId, reference, `As an image: ${messageOf(error)}`);
    });
  }

  /** The same, without images. */
  async findTemplate(teamId: string, reference: string, waiting: Waiting): Promise<Origin | undefined> {
    const named = splitName(reference);
    const template = this.visibleTemplate(teamId, named);
    const { name, tag = DEFAULT_TAG } = named;
    // Until it has been built, a template does not hide the built-in one whose name it has.
    if (template && buildAt(template, tag)?.image) return this.#originOf(teamId, template, tag);
    const job = mayBeBuiltIn(named) && this.#parts.templates.provide(name);
    if (!job && template) throw noBuild(template, tag);
    if (!job) return undefined;
    const { id, memoryMiB, lane } = await untilDone(
      job,
      waiting,
      BUILD_PATIENCE_MS,
      (progress) =>
        `The template "${name}" is being built for its first use (${progress}), which takes a few minutes. Try again then, or follow it with "glovebox pull ${name}".`,
    );
    return {
      kind: "built-in",
      template: name,
      owner: { teamId: "", template: name },
      stack: { imageId: id, changes: [] },
      resources: memoryMiB ? { memoryMiB } : {},
      lane,
      isCurrent: () => true,
      release: () => undefined,
    };
  }

  /** Whatever templates a team has. */
  async builtIn(name: string): Promise<Origin> {
    return (await this.findTemplate("", name, {}))!;
  }

  /** For a template, built or not. Nothing is built or pulled. */
  async checkExists(teamId: string, reference: string): Promise<void> {
    const named = splitName(reference);
    if (this.visibleTemplate(teamId, named) || (await this.#parts.templates.names()).includes(named.name))
      return;
    throw await this.#notFound(teamId, reference, "");
  }

  /** Nothing is built or pulled, and a tag need not exist. */
  async ownerOf(teamId: string, reference: string): Promise<Origin["owner"]> {
    const named = splitName(reference);
    const template = this.visibleTemplate(teamId, named);
    if (template) return { teamId: template.teamId, template: withTag(template.name, named.tag) };
    const image = this.#asImage(reference, named);
    if (image) return { teamId, template: image.text };
    await this.checkExists(teamId, reference);
    return { teamId: "", template: named.name };
  }

  /** What a sandbox that came from the reference has as its template. */
  nameOf(teamId: string, reference: string): string {
    const named = splitName(reference);
    const template = this.visibleTemplate(teamId, named);
    return template
      ? this.#nameOf(teamId, template, named.tag)
      : (this.#asImage(reference, named)?.text ?? reference);
  }

  /** The team's own, or another's that is public. */
  visibleTemplate(teamId: string, { team, name }: Named): Template | undefined {
    const { catalogue, teams } = this.#parts;
    const ownerId = team === undefined ? teamId : teams.idOf(team);
    const template = ownerId === undefined ? undefined : catalogue.find(ownerId, name);
    return ownerId === teamId || (template?.isPublic && teams.isActive(template.teamId))
      ? template
      : undefined;
  }

  #nameOf(teamId: string, { teamId: ownerId, name }: Template, tag: string | undefined): string {
    return withTag(ownerId === teamId ? name : `${this.#parts.teams.get(ownerId).name}/${name}`, tag);
  }

  #originOf(teamId: string, template: Template, tag: string): Origin {
    const build = buildAt(template, tag)!;
    const image = build.image!;
    return {
      kind: "template",
      template: this.#nameOf(teamId, template, tag),
      owner: { teamId: template.teamId, template: withTag(template.name, tag) },
      stack: stackOf(image),
      resources: build.resources,
      lane: template.teamId === teamId ? template.lane : unlessWeaker(this.#parts, teamId, template.lane),
      gpu: template.gpu === undefined ? undefined : parseGpuRequest(template.gpu),
      isCurrent: () => buildAt(template, tag) === build,
      release: this.#parts.layers.use(image.layers),
    };
  }

  /** A bare word, or a name under a team's, is a template that is mistyped or gone. A stranger's image must not take its place. */
  #asImage(text: string, { team, tag }: Named): Reference | undefined {
    const { registries, teams } = this.#parts;
    const isBare = team === undefined && tag === undefined;
    if (isBare || tag === DEFAULT_TAG || (team !== undefined && teams.idOf(team))) return undefined;
    return registries.parseIfImage(text);
  }

  async #pull(teamId: string, reference: Reference, waiting: Waiting): Promise<Origin> {
    const { pulls } = this.#parts;
    const { text } = reference;
    let pulled = waiting.refreshes ? undefined : pulls.find(teamId, reference);
    while (!pulled) {
      await untilDone(
        pulls.begin(teamId, reference, waiting),
        waiting,
        PULL_PATIENCE_MS,
        (progress) =>
          `The image ${text} is still being pulled (${progress}). Try again shortly, or fetch it ahead with "glovebox pull".`,
      );
      pulled = pulls.find(teamId, reference);
    }
    const { layers, release } = pulled;
    const isCurrent = (): boolean => {
      const latest = pulls.find(teamId, reference);
      latest?.release();
      return latest?.layers.join() === layers.join();
    };
    const [owner, stack] = [{ teamId, template: text }, stackOf(imageOfPulled(pulled))];
    return { kind: "image", template: text, owner, stack, resources: {}, isCurrent, release };
  }

  async #notFound(teamId: string, reference: string, detail?: string): Promise<GloveboxError> {
    const { templates, catalogue } = this.#parts;
    const known = [...(await templates.names()), ...catalogue.list(teamId).map(({ name }) => name)];
    const hint =
      unsupportedHint(reference) ??
      detail ??
      (/^[\w.-]+$/.test(reference) ? `For an image, add its tag, as in "${reference}:latest".` : "");
    return new GloveboxError(
      "not_found",
      `The template "${reference}" was not found, and no snapshot has that name. This server has: ${known.slice(0, MAX_NAMED).join(", ")}. ${hint}`.trim(),
    );
  }
}

function untilDone<T>(
  job: Job<T>,
  { signal, report }: Waiting,
  patienceMs: number,
  explain: (progress: string) => string,
): Promise<T> {
  const giveUpAt = performance.now() + patienceMs;
  let timer: NodeJS.Timeout;
  return new Promise<T>((resolve, reject) => {
    job.result.then(resolve, reject);
    timer = setInterval(() => {
      if (signal?.aborted) reject(signal.reason);
      else if (report) report(job.progress());
      else if (performance.now() > giveUpAt)
        reject(new GloveboxError("template_not_ready", explain(job.progress())));
    }, REPORT_MS).unref();
  }).finally(() => clearInterval(timer));
}
