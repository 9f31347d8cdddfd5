/** Builds a Debian root folder from a recipe, with mmdebstrap. */
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { GloveboxError, messageOf } from "../errors.ts";
import { runProgram } from "../program.ts";
import { chooseSources } from "./debian-sources.ts";
import { buildEnvironment, transportOptions } from "./host-apt.ts";
import type { Recipe } from "./recipe.ts";

/** Told the step that is running and, for a step that counts packages, how far it has come. */
export type ReportProgress = (step: string, count?: { done: number; total: number }) => void;

/** Every mount and process of the build lives in these namespaces, and ends with them however the build ends. */
export const CONFINED = ["unshare", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"];
const WITH_USUAL_UMASK = ["sh", "-c", 'umask 022 && exec "$@"', "sh"];

/** Resolves with the new folder, which is inside `scratch`. */
export async function bootstrap(recipe: Recipe, scratch: string, report: ReportProgress): Promise<string> {
  report("Finding a Debian mirror");
  const aptOptions = await transportOptions(process.env);
  const sources = await chooseSources(recipe, aptOptions, scratch, process.env);
  if (!sources.includes(`${recipe.suite}-security`))
    report("No mirror has Debian's security updates: building without them");
  // Files keep passwords off the command line.
  await writeFile(join(scratch, "apt.conf"), aptOptions);
  await writeFile(join(scratch, "sources.list"), sources);

  const tree = join(scratch, "root");
  const env = buildEnvironment(process.env);
  const run = (argv: string[], onLine?: (line: string) => void) =>
    runProgram([...CONFINED, ...WITH_USUAL_UMASK, ...argv], { env, onLine });
  try {
    report("Installing Debian's core");
    await run(
      [
        "mmdebstrap",
        "--verbose",
        "--mode=root",
        "--variant=apt",
        "--format=directory",
        `--include=${recipe.packages.join(",")}`,
        `--aptopt=${join(scratch, "apt.conf")}`,
        `--dpkgopt=${join(recipe.folder, "dpkg.cfg")}`,
        recipe.suite,
        tree,
        join(scratch, "sources.list"),
      ],
      countLastRound(report),
    );
    report("Adding the user and settings");
    await run(["cp", "-RT", "--no-preserve=mode", join(recipe.folder, "files"), tree]);
    await run(["chroot", tree, "sh", "-c", await readFile(join(recipe.folder, "finish.sh"), "utf8")]);
  } catch (cause) {
    throw new GloveboxError(
      "misconfigured",
      `Building the base template failed. It needs a Debian mirror and 3 GB free in ${scratch}. Fix what follows, then run "glovebox setup" again.\n${messageOf(cause)}`,
      { cause },
    );
  }
  return tree;
}

/** Follows apt's output through the last and longest of mmdebstrap's rounds. */
function countLastRound(report: ReportProgress): (line: string) => void {
  const count = countPackages(report);
  let inLastRound = false;
  return (line) => {
    inLastRound ||= line.includes("installing remaining packages");
    if (inLastRound) count(line);
  };
}

/** Follows the output of one `apt-get install`. */
export function countPackages(report: ReportProgress): (line: string) => void {
  let total = 0;
  let downloaded = 0;
  let halfInstalls = 0;
  return (line) => {
    const summary = /^(\d+) upgraded, (\d+) newly installed/.exec(line);
    if (summary) total ||= Number(summary[1]) + Number(summary[2]);
    if (total === 0) return;
    if (line.startsWith("Get:")) {
      report("Downloading packages", { done: Math.min(++downloaded, total), total });
    } else if (/^(Unpacking|Setting up) /.test(line)) {
      report("Installing packages", { done: Math.min(Math.floor(++halfInstalls / 2), total), total });
    }
  };
}
