/** `glovebox run`: one command in one sandbox, which ends or pauses when the command or this process does. */
import { RefusedError } from "../../client/http.ts";
import { invalid, messageOf } from "../../errors.ts";
import type { Home } from "../../home.ts";
import { attach, isInteractive, whenTimedOut } from "../attach.ts";
import { whenInterrupted } from "../interruption.ts";
import { createRequest, type CreationOptions } from "./creation.ts";
import { type Lease, leaseNamed, leaseNew, type Wanted } from "./lease.ts";
import { allowingHostsOf, readOwnSecrets } from "./loan.ts";
import { findTarget, placeOfServer, withKey } from "../target.ts";
import { note } from "../terminal.ts";

export interface SecretFlags {
  /** Variables whose values refer to stored secrets. */
  stored: Record<string, string>;
  /** Each is `VARIABLE@HOST,HOST`, as typed. */
  own: string[];
}

export interface RunOptions extends CreationOptions {
  /** Whether `template` was asked for, and is not the default. */
  hasTemplate: boolean;
  workspace?: string;
  name?: string;
  secret?: SecretFlags;
  tty?: boolean;
  user?: string;
  cwd?: string;
  /** Seconds. */
  timeout?: number;
}

/** The steps of a run, for a caller that has work to do between them. */
export interface Run {
  open(this: void, extra?: Pick<Wanted, "pausesOnLapse">): Promise<Lease>;
  /** Resolves with the exit status. */
  command(this: void, lease: Lease, cwd: string | undefined): Promise<number>;
  /** Resolves with the exit status of a signal that came after `open` was called. */
  interrupted(this: void): Promise<number>;
  /** As `placeOfServer` gives it. */
  server: string;
}

/** Resolves with the exit status. The caller must then exit, which ends the timers and the read of stdin. */
export async function run(home: Home, argv: string[], options: RunOptions): Promise<number> {
  const steps = stepsOf(home, argv, options);
  if (options.workspace !== undefined) {
    const { runInWorkspace } = await import("../workspace/session.ts");
    return runInWorkspace(steps, options.workspace, options);
  }
  const lease = await steps.open();
  try {
    return await steps.command(lease, options.cwd);
  } finally {
    await lease.release().catch((error: unknown) => {
      // Its lease runs out, which does the same.
      if (options.name) note(`The sandbox was not paused. ${messageOf(error)}`);
    });
  }
}

function stepsOf(home: Home, argv: string[], options: RunOptions): Run {
  const { name, hasTemplate, user, timeout, secret } = options;
  const secrets = readOwnSecrets(secret?.own ?? [], options, { ...options.env, ...secret?.stored });
  const tty = options.tty ?? (options.workspace !== undefined && isInteractive());
  let signalled: Promise<number> | undefined;
  const interrupted = (): Promise<number> => (signalled ??= whenInterrupted());
  return {
    server: placeOfServer(home),
    interrupted,
    async open(extra) {
      const api = withKey(await findTarget(home, options.lane));
      const allow = options.allow && allowingHostsOf(secrets, options.allow);
      const request: Wanted["request"] = await createRequest(api, { ...options, allow }, secret?.stored);
      // An --env-file may have the value too, which must not enter the sandbox that way.
      for (const variable of Object.keys(secrets)) delete request.envVars?.[variable];
      // Until the sandbox is asked for, a signal may simply end this process.
      void interrupted();
      const wanted = { request, secrets, ...extra };
      const lease =
        name === undefined ? leaseNew(api, wanted) : leaseNamed(api, name, wanted, { hasTemplate });
      return lease.catch((error: unknown) => {
        if (error instanceof RefusedError && error.message.includes("names the secret"))
          throw invalid(`${error.message} For a variable of yours, write --secret VARIABLE@HOST.`);
        throw error;
      });
    },
    command({ sandbox, env }, cwd) {
      return attach(
        sandbox,
        { argv, cwd, env, user, tty },
        Promise.race([interrupted(), whenTimedOut(timeout)]),
      );
    },
  };
}
