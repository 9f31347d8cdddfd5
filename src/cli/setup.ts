/** The part of set-up that follows the build, as root: the data folder and its `base` template. */
import { checkNotRestoring } from "../backup/workshop.ts";
import { type Home, prepareHome } from "../home.ts";
import { hasBaseTemplate, installBaseTemplate } from "../images/base-template.ts";
import { readRecipe } from "../images/recipe.ts";
import { BASE_RECIPE } from "./checkout.ts";
import { showProgress } from "./progress.ts";

export async function setUp(home: Home, { rebuild = false }: { rebuild?: boolean } = {}): Promise<void> {
  // A stricter umask would keep the user who ran sudo from their own connection file.
  process.umask(0o022);
  prepareHome(home);
  checkNotRestoring(home);
  const recipe = readRecipe(BASE_RECIPE);
  if (!rebuild && (await hasBaseTemplate(home.images, recipe))) return;

  console.error(
    "glovebox: Making the base template (Debian 13). The first time on a machine takes a few minutes.",
  );
  const progress = showProgress();
  try {
    await installBaseTemplate(home.images, recipe, { report: progress.report, rebuild });
  } finally {
    progress.end();
  }
}
