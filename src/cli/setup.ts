/** The part of set-up that follows the build, as root: the data folder and its built-in templates. */
import { join } from "node:path";
import { checkNotRestoring } from "../backup/workshop.ts";
import { invalid, messageOf } from "../errors.ts";
import { type Home, prepareHome } from "../home.ts";
import { hasBaseTemplate, installBaseTemplate } from "../images/base-template.ts";
import type { ReportProgress } from "../images/bootstrap.ts";
import { listDerived } from "../images/derived-recipe.ts";
import { hasDerivedTemplate, installDerivedTemplate } from "../images/derived-template.ts";
import { fetchKits, isMadeForThisHost, kitsToFetch } from "../images/kit-fetch.ts";
import type { KitName } from "../images/kits.ts";
import { readRecipe } from "../images/recipe.ts";
import { openTemplates } from "../images/templates.ts";
import { BASE_RECIPE, RECIPES } from "./checkout.ts";
import { showProgress } from "./progress.ts";

interface SetupOptions {
  /** A new `base` makes every other template out of date too. */
  rebuild?: boolean;
  /** Besides `base`. */
  templates?: string[];
}

export async function setUp(
  home: Home,
  { rebuild = false, templates = [] }: SetupOptions = {},
): Promise<void> {
  const known = ["base", ...listDerived(RECIPES)];
  const unknown = templates.find((name) => !known.includes(name));
  if (unknown !== undefined)
    throw invalid(`"${unknown}" is not a built-in template. They are: ${known.join(", ")}.`);

  // A stricter umask would keep the user who ran sudo from their own connection file.
  process.umask(0o022);
  prepareHome(home);
  checkNotRestoring(home);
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
export async function setUpToServe(home: Home): Promise<void> {
  await setUp(home).catch(async (error: unknown) => {
    prepareHome(home);
    checkNotRestoring(home);
    if (!(await openTemplates(home).find("base"))) throw error;
    console.error(
      `glovebox: Keeping the earlier base template. Builds and images need the new one.\n${messageOf(error)}`,
    );
  });
}

/** A kit that Debian does not offer for this host is no failure: the other lanes work without it. */
export async function setUpKits(home: Home, names: KitName[], { refresh = false } = {}): Promise<void> {
  const needed = await kitsToFetch(home.images, names, refresh);
  for (const name of needed.filter((kit) => !isMadeForThisHost(kit)))
    console.error(`glovebox: Going on without the ${name} lane. It does not run on ${process.arch}.`);
  const wanted = needed.filter(isMadeForThisHost);
  if (wanted.length === 0) return;

  console.error(`glovebox: Fetching the programs for ${wanted.join(" and ")} from Debian.`);
  const { report, end } = showProgress();
  const results = await fetchKits(home.images, wanted, readRecipe(BASE_RECIPE), { report, refresh }).finally(
    end,
  );
  for (const result of results) {
    if (result.outcome === "unobtainable")
      console.error(`glovebox: Going on without the ${result.name} kit. ${result.reason}`);
  }
}

async function make(what: string, install: (report: ReportProgress) => Promise<void>): Promise<void> {
  console.error(`glovebox: Making the ${what}. The first time on a machine takes a few minutes.`);
  const progress = showProgress();
  try {
    await install(progress.report);
  } finally {
    progress.end();
  }
}
