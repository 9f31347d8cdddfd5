/** The gvisor lane's kit, which is one static program, and whether the host's own copy of that will do instead. */
import { existsSync } from "node:fs";
import { rename } from "node:fs/promises";
import { delimiter, isAbsolute, join } from "node:path";
import { runProgram } from "../program.ts";
import type { KitRecipe } from "./kit-recipe.ts";

/** Earlier releases lose a sandbox that is checkpointed after a restore, and their terminals ignore Ctrl-C. */
export const OLDEST_RUNSC = 20240729;

export const GVISOR_KIT: KitRecipe = {
  revision: 1,
  architectures: ["x64", "arm64"],
  packages: ["runsc"],
  program: "runsc",
  canEmulate: false,
  choose: async (resolve) => ({ runsc: (await resolve(["runsc"])).runsc! }),
  describe: (chosen) => chosen,
  assemble: (tree, kit) => rename(join(tree, "usr/bin/runsc"), join(kit, "runsc")),
};

export interface Runsc {
  path: string;
  /** As it gives it: "release-20240729.0" from Google, "0.0~20240729.0" from Debian. */
  version: string;
}

/** The first runsc on the PATH, if it is new enough. One that gives no date is not. */
export async function findHostRunsc(searchPath = process.env.PATH ?? ""): Promise<Runsc | undefined> {
  const path = searchPath
    .split(delimiter)
    .filter((folder) => isAbsolute(folder))
    .map((folder) => join(folder, "runsc"))
    .find((candidate) => existsSync(candidate));
  if (!path) return undefined;
  const [line = ""] = await runProgram([path, "--version"]).catch(() => []);
  const version = line.replace(/^runsc version /, "");
  return Number(/(?<![\da-f])20\d{6}(?![\da-f])/.exec(version)?.[0]) >= OLDEST_RUNSC
    ? { path, version }
    : undefined;
}
