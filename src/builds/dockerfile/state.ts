/** A stage, with what a Dockerfile knows of it beyond its image. */
import { hasCode, invalid, messageOf } from "../../errors.ts";
import type { Start } from "../../images/image.ts";
import type { Stage } from "../stage.ts";
import { type Step, StepError } from "../workshop.ts";
import type { Command } from "./instructions.ts";
import type { Variables } from "./words.ts";

/** The built-in templates' user, whom a Dockerfile's author does not expect. */
const SANDBOX_USER = "user";

export interface Overrides {
  startCommand?: string | undefined;
  readyCommand?: string | undefined;
}

export interface State {
  stage: Stage;
  /** They hide the image's variables of the same name, until an ENV sets those again. */
  args: Map<string, string>;
  shell: string[];
  /** What sandboxes get. The steps may run as another user, or in another folder. */
  user: string;
  workdir: string | undefined;
  /** The last USER. */
  userStep?: Step;
  /** Each is absent unless this Dockerfile set it. */
  entrypoint?: string[];
  cmd?: string[];
  healthcheck?: string[];
  entrypointStep?: Step;
  cmdStep?: Step;
  healthcheckStep?: Step;
  /** Whether the CMD is this very stage's, and so outlasts an ENTRYPOINT. */
  ownsCmd: boolean;
}

export function beginWith(stage: Stage): State {
  const { user, workdir } = stage.image;
  const { shell = ["/bin/sh", "-c"], onBuild } = stage.inherited ?? {};
  if (onBuild)
    throw invalid(
      `The image has ONBUILD instructions, which are not supported, such as ${JSON.stringify(onBuild[0]!.slice(0, 200))}. ` +
        "Use an image without them, and write them here.",
    );
  const runsAs = user === SANDBOX_USER && !stage.inherited ? "root" : user;
  stage.image = { ...stage.image, user: runsAs, workdir: workdir ?? "/" };
  return { stage, args: new Map(), shell, user, workdir, ownsCmd: false };
}

export function continueFrom(state: State): State {
  return { ...state, stage: state.stage.fork(), args: new Map(state.args), ownsCmd: false };
}

export function variablesOf({ stage, args }: State): Variables {
  const { env } = stage.image;
  return { get: (name) => args.get(name) ?? (Object.hasOwn(env, name) ? env[name] : undefined) };
}

export function argvOf({ shell }: State, command: Command): string[] {
  return typeof command === "string" ? [...shell, command] : command;
}

/** With no command of the Dockerfile's or the request's, a template's own start stays. */
export function startOf(state: State, { startCommand, readyCommand }: Overrides): Start | undefined {
  const { stage, user, entrypoint, cmd, healthcheck } = state;
  const { workdir: cwd, start: inherited } = stage.image;
  const argv = (entrypoint ?? cmd) && [...(entrypoint ?? stage.inherited?.entrypoint ?? []), ...(cmd ?? [])];
  const command = startCommand ?? (argv && scriptOf(argv));
  const start: Start = { user, cwd, ...(argv || command ? { command } : inherited) };
  // With nothing started, a health check would wait in vain.
  const ready = readyCommand ?? (healthcheck && start.command ? scriptOf(healthcheck) : start.ready);
  return start.command || ready ? { ...start, ready } : undefined;
}

/** Names the lines that a first start failed by, unless it came from the request or from a template. */
export function explainStart(
  state: State,
  { startCommand, readyCommand }: Overrides,
  cause: unknown,
): unknown {
  const { entrypoint, entrypointStep, cmd, cmdStep, healthcheckStep } = state;
  const blame = (steps: Step[], advice: string): Error => {
    const ids = steps.map(({ id }) => id);
    const place = `${steps.length > 1 ? "Lines" : "Line"} ${ids.join(" and ")}`;
    const step = { id: ids[0]!, place, text: steps.map(({ text }) => text).join("; ") };
    const message = `${messageOf(cause)}\n${advice} To start nothing, pass --start true --ready true.`;
    return new StepError(step, invalid(message));
  };
  if (hasCode(cause, "deadline_exceeded") && healthcheckStep && !readyCommand)
    return blame([healthcheckStep], "HEALTHCHECK NONE hands out sandboxes without a check.");
  const steps = [entrypoint?.length ? entrypointStep! : [], cmd?.length ? cmdStep! : []].flat();
  if (hasCode(cause, "invalid_argument") && steps.length > 0 && !startCommand)
    return blame(steps, "Every sandbox starts this command, so the build tries it once.");
  return cause;
}

function scriptOf(argv: string[]): string | undefined {
  const quoted = argv.map((word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`,
  );
  return argv.length > 0 ? `exec ${quoted.join(" ")}` : undefined;
}
