/** Finds crun or runc, and knows how to make each leave cgroups to us. */
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { promisify } from "node:util";
import { GloveboxError, messageOf } from "../../errors.ts";
import { CGROUP_MOUNT } from "../cgroups/hierarchies.ts";
import { MissingRequirement } from "../lane.ts";
import { findProgram } from "../programs.ts";
import type { Step } from "../steps.ts";

const HYBRID_MOUNT = `${CGROUP_MOUNT}/unified`;

export interface Runtime {
  program: string;
  /** Such as `crun 1.8.1`. */
  version: string;
  /** Steps to take just before it runs. */
  preparation: Step[];
  globalFlags: string[];
  /** What it opens in the sandbox's root. A pipe or a device there would hold it up. */
  readsFiles: string[];
}

export function explainRuntimeFailure(error: unknown): GloveboxError | undefined {
  const path = /^require-plain (\S+): /m.exec(messageOf(error))?.[1];
  if (!path) return undefined;
  return new GloveboxError(
    "invalid_argument",
    `The sandbox cannot boot, because its ${path} is not a regular file. Go back to a snapshot from before that changed.`,
  );
}

export async function findRuntime(wanted: string | undefined): Promise<Runtime> {
  const program = (wanted ? [wanted] : ["crun", "runc"]).map(findProgram).find(Boolean);
  if (!program) {
    throw wanted
      ? new MissingRequirement(
          `The runtime "${wanted}" was not found.`,
          "Install it, or leave --runtime out.",
        )
      : new MissingRequirement("Neither crun nor runc is installed.", 'Run "apt-get install crun".');
  }
  const { stdout } = await promisify(execFile)(program, ["--version"]);
  const [, name, number] = /^(crun|runc) version (\S+)/.exec(stdout) ?? [];
  if (!name)
    throw new MissingRequirement(`${program} is neither crun nor runc.`, "Pass one of them to --runtime.");

  const version = `${name} ${number}`;
  // runc cannot be told to leave cgroups alone, but in rootless mode it does without those it cannot write to.
  const globalFlags = [name === "crun" ? "--cgroup-manager=disabled" : "--rootless=true"];
  // crun refuses hosts that mount both versions of cgroups, even when it is to manage neither.
  const hidden: Step[] = existsSync(HYBRID_MOUNT) ? [["mount-tmpfs", HYBRID_MOUNT, "size=4k"]] : [];
  const readsFiles = name === "runc" ? ["/etc/passwd", "/etc/group"] : [];
  return {
    program,
    version,
    globalFlags,
    readsFiles,
    preparation: [...hidden, ["make-read-only", CGROUP_MOUNT]],
  };
}
