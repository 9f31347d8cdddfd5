/** A stage, with what a Dockerfile knows of it beyond its image. */
import type { Start } from "../../images/image.ts";
import type { Stage } from "../stage.ts";
import type { Step } from "../workshop.ts";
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
  /** Whether the CMD is this very stage's, and so outlasts an ENTRYPOINT. */
  ownsCmd: boolean;
}

export function beginWith(stage: Stage): State {
  const { user, workdir } = stage.image;
  const runsAs = user === SANDBOX_USER && !stage.inherited ? "root" : user;
  stage.image = { ...stage.image, user: runsAs, workdir: workdir ?? "/" };
  return { stage, args: new Map(), shell: ["/bin/sh", "-c"], user, workdir, ownsCmd: false };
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
  const { stage, entrypoint, cmd, healthcheck } = state;
  const { user, workdir: cwd, start: inherited } = stage.image;
  const argv = (entrypoint ?? cmd) && [...(entrypoint ?? stage.inherited?.entrypoint ?? []), ...(cmd ?? [])];
  const command = startCommand ?? (argv && scriptOf(argv));
  const start: Start = { user, cwd, ...(argv || command ? { command } : inherited) };
  // With nothing started, a health check would wait in vain.
  const ready = readyCommand ?? (healthcheck && start.command ? scriptOf(healthcheck) : start.ready);
  return start.command || ready ? { ...start, ready } : undefined;
}

function scriptOf(argv: string[]): string | undefined {
  const quoted = argv.map((word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`,
  );
  return argv.length > 0 ? `exec ${quoted.join(" ")}` : undefined;
}
