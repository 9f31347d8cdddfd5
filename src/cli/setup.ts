/** The part of set-up that follows the build, as root: the data folder, its built-in templates and the lanes' kits. */
import { join } from "node:path";
import { checkNotRestoring } from "../backup/workshop.ts";
import { invalid, messageOf } from "../errors.ts";
import { type Home, prepareHome } from "../home.ts";
import { hasBaseTemplate, installBaseTemplate } from "../images/base-template.ts";
import type { ReportProgress } from "../images/bootstrap.ts";
import { listDerived } from "../images/derived-recipe.ts";
import { hasDerivedTemplate, installDerivedTemplate } from "../images/derived-template.ts";
import { KIT_NAMES } from "../images/kit-recipes.ts";
import type { KitName } from "../images/kits.ts";
import { BASE_RECIPE, readRecipe, RECIPES } from "../images/recipe.ts";
import { openTemplates } from "../images/templates.ts";
import { findServer } from "./local-server.ts";
import { showProgress } from "./progress.ts";
import { setUpKits } from "./setup-kits.ts";
import { note } from "./terminal.ts";

interface SetupOptions {
  /** A new `base` makes every other template out of date too. */
  rebuild?: boolean;
  /** Besides `base`. */
  templates?: string[];
}

/** `glovebox setup`. `kits` is true to refresh them and build no template unasked, and false to leave them out. */
export async function setUpAll(
  home: Home,
  { kits, ...options }: SetupOptions & { kits?: boolean },
): Promise<void> {
  if (kits && !options.rebuild && !options.templates?.length) prepare(home);
  else await setUpTemplates(home, options);
  const hasNewKit =
    kits !== false && (await setUpKits(home, KIT_NAMES, { refresh: kits || options.rebuild }));
  note(`${home.root} is ready.`);
  if (hasNewKit && (await findServer(home)))
    note('The server uses the new kits after "glovebox stop" and "glovebox start".');
}

function prepare(home: Home): void {
  // A stricter umask would keep the user who ran sudo from their own connection file.
  process.umask(0o022);
  prepareHome(home);
  checkNotRestoring(home);
}

async function setUpTemplates(
  home: Home,
  { rebuild = false, templates = [] }: SetupOptions = {},
): Promise<void> {
  const known = ["base", ...listDerived(RECIPES)];
  const unknown = templates.find((name) => !known.includes(name));
  if (unknown !== undefined)
    throw invalid(`"${unknown}" is not a built-in template. They are: ${known.join(", ")}.`);

  prepare(home);
  const recipe = readRecipe(BASE_RECIPE);
  if (rebuild || !(await hasBaseTemplate(home.images, recipe)))
    await make("base template (Debian 13)", (report) =>
      installBaseTemplate(home.images, recipe, { report, rebuild }),
    );
  for (const name of templates) {
    const folder = join(RECIPES, name);
    if (name === "base" || (await hasDerivedTemplate(home.images, folder))) continue;
    await make(`${name} template`, (report) => installDerivedTemplate(home.images, folder, { report }));
  }
}

/** An upgrade may change the recipe on a host that has no mirror. Its sandboxes must not be left without a server. */
export async function setUpToServe(home: Home, kits: KitName[]): Promise<void> {
  await setUpTemplates(home).catch(async (error: unknown) => {
    prepare(home);
    if (!(await openTemplates(home).find("base"))) throw error;
    note(`Keeping the earlier base template. Builds and images need the new one.\n${messageOf(error)}`);
  });
  await setUpKits(home, kits);
}

async function make(what: string, install: (report: ReportProgress) => Promise<void>): Promise<void> {
  note(`Making the ${what}. The first time on a machine takes a few minutes.`);
  const progress = showProgress();
  try {
    await install(progress.report);
  } finally {
    progress.end();
  }
}
