/** A template as a Dockerfile describes it, with Docker's conventions. */
import { GloveboxError, hasCode, invalid, messageOf } from "../../errors.ts";
import type { FileSet } from "../../file-set.ts";
import type { Stage } from "../stage.ts";
import { type Recipe, StepError, type Workshop } from "../workshop.ts";
import { copy, type Surroundings } from "./copy.ts";
import { declare, type Plan, planBuild, type PlannedStage } from "./plan.ts";
import { run } from "./run.ts";
import {
  argvOf,
  beginWith,
  continueFrom,
  explainStart,
  type Overrides,
  startOf,
  type State,
  variablesOf,
} from "./state.ts";

export interface Dockerfile extends Overrides {
  text: string;
  filesHash?: string | undefined;
  args: Record<string, string>;
  target?: string | undefined;
}

/** Fails at once, with the line, if the text cannot be built. */
export function dockerfileRecipe(dockerfile: Dockerfile): Recipe {
  const plan = planBuild(dockerfile.text, dockerfile.args, dockerfile.target);
  return (workshop) => new Builder(workshop, plan, dockerfile).build();
}

class Builder {
  readonly #workshop: Workshop;
  readonly #plan: Plan;
  readonly #dockerfile: Dockerfile;
  readonly #built = new Map<PlannedStage, State>();
  /** So that a name stands for the same files throughout a build. */
  readonly #found = new Map<string, Stage>();
  #context: FileSet | undefined;

  constructor(workshop: Workshop, plan: Plan, dockerfile: Dockerfile) {
    this.#workshop = workshop;
    this.#plan = plan;
    this.#dockerfile = dockerfile;
  }

  async build(): Promise<Stage> {
    const [workshop, { stages, unused }] = [this.#workshop, this.#plan];
    if (unused.length > 0) workshop.log.add(`No ARG declares ${unused.join(", ")}.`, "warn");
    for (const planned of stages) {
      const { step, base, lines } = planned;
      const state = await workshop.step(step, async () =>
        typeof base === "string" ? beginWith(await this.#find(base)) : continueFrom(this.#built.get(base)!),
      );
      for (const line of lines) await workshop.step(line.step, () => this.#apply(state, line));
      this.#built.set(planned, state);
    }
    return this.#finish(this.#built.get(stages.at(-1)!)!);
  }

  async #apply(state: State, { step, action, sources }: PlannedStage["lines"][number]): Promise<void> {
    const [workshop, { words }, { stage }] = [this.#workshop, this.#plan, state];
    const variables = variablesOf(state);
    const expand = (word: string): string => words.expand(word, variables);
    const around: Surroundings = {
      workshop,
      words,
      variables,
      stageNamed: (from) => this.#stageOf(sources.get(from)!),
      context: () => this.#openContext(),
    };
    switch (action.type) {
      case "ARG":
        return declare(action, this.#plan, state.args, variables);
      case "ENV": {
        const pairs = action.variables.map(([name, value]) => [expand(name), expand(value)] as const);
        for (const [name] of pairs) state.args.delete(name);
        return stage.setVariables(Object.fromEntries(pairs));
      }
      case "RUN":
        return run(state, action, around);
      case "COPY":
      case "ADD":
        return copy(stage, action, around);
      case "WORKDIR": {
        const path = expand(action.word);
        if (path === "") throw invalid("The folder's name is empty.");
        await stage.setWorkdir(path);
        state.workdir = stage.image.workdir;
        return;
      }
      case "USER":
        [state.user, state.userStep] = [expand(action.word) || "root", step];
        stage.image = { ...stage.image, user: state.user };
        return;
      case "SHELL":
        state.shell = action.argv;
        return;
      case "CMD":
        [state.cmd, state.cmdStep, state.ownsCmd] = [argvOf(state, action.command), step, true];
        return;
      case "ENTRYPOINT":
        [state.entrypoint, state.entrypointStep] = [argvOf(state, action.command), step];
        if (!state.ownsCmd) state.cmd = [];
        return;
      case "HEALTHCHECK":
        [state.healthcheck, state.healthcheckStep] = [argvOf(state, action.command), step];
        return;
      case "IGNORED":
        return;
    }
  }

  async #finish(state: State): Promise<Stage> {
    const { stage, user, userStep, workdir, healthcheck } = state;
    // Not at the USER itself, since a later step may add the user.
    if (userStep)
      await stage.identify(user).catch((error: unknown) => {
        throw new StepError(userStep, error);
      });
    const start = startOf(state, this.#dockerfile);
    if (healthcheck?.length && !start)
      this.#workshop.log.add(
        "HEALTHCHECK is left out, since the Dockerfile has no CMD or ENTRYPOINT to check.",
        "warn",
      );
    stage.image = { ...stage.image, user, workdir, start };
    stage.explainStart = (cause) => explainStart(state, this.#dockerfile, cause);
    return stage;
  }

  async #stageOf(source: PlannedStage | string): Promise<Stage> {
    return typeof source === "string" ? this.#find(source) : this.#built.get(source)!.stage;
  }

  async #find(name: string): Promise<Stage> {
    if (!this.#found.has(name)) this.#found.set(name, await findBase(this.#workshop, name));
    return this.#found.get(name)!.fork();
  }

  async #openContext(): Promise<FileSet> {
    const { filesHash } = this.#dockerfile;
    if (filesHash === undefined)
      throw invalid("The build has no context. Upload one, and give its filesHash.");
    return (this.#context ??= await this.#workshop.upload(filesHash));
  }
}

/** A template's name comes first. */
async function findBase(workshop: Workshop, name: string): Promise<Stage> {
  if (name.includes("/")) return (await workshop.fromTemplate(name)) ?? workshop.fromImage(name);
  if (name === "scratch") return workshop.fromImage(name);
  let missing = `There is no template "${name}".`;
  // The template "node", which may be the one that is being built, must not hide the image node:22.
  const template = await workshop.fromTemplate(name).catch((error: unknown) => {
    if (!hasCode(error, "not_found", "template_not_ready")) throw error;
    missing = messageOf(error);
  });
  return (
    template ??
    workshop.fromImage(name).catch((cause: unknown) => {
      if (!(cause instanceof GloveboxError)) throw cause;
      throw new GloveboxError(cause.code, `${missing} As an image: ${cause.message}`, { cause });
    })
  );
}
