/** The part of set-up that fetches the lanes' kits, as root. */
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { GloveboxError, messageOf } from "../errors.ts";
import type { Home } from "../home.ts";
import { fetchKits, kitsToFetch } from "../images/kit-fetch.ts";
import { KIT_NAMES, KIT_RECIPES } from "../images/kit-recipes.ts";
import type { KitName } from "../images/kits.ts";
import { BASE_RECIPE, readRecipe } from "../images/recipe.ts";
import type { ServerOptions } from "../options.ts";
import { showProgress } from "./progress.ts";
import { note } from "./terminal.ts";

/** `otherLane` is one that a sandbox is about to ask for. */
export function kitsNeededBy(
  home: Home,
  { lane, allowEmulation }: ServerOptions,
  otherLane?: string,
): KitName[] {
  // As after a restore, whose backup had paused sandboxes and no kits.
  const hasSandboxes = (name: string): boolean => {
    const folder = join(home.lanes, name);
    return existsSync(folder) && readdirSync(folder).length > 0;
  };
  return KIT_NAMES.filter(
    (name) =>
      hasSandboxes(name) ||
      name === lane ||
      name === otherLane ||
      (allowEmulation && KIT_RECIPES[name].canEmulate),
  );
}

/**
 * Resolves to whether any is new. The other lanes work without a kit, so only a refresh fails for want of a mirror:
 * whoever asks for security updates must learn that there were none to be had.
 */
export async function setUpKits(home: Home, names: KitName[], { refresh = false } = {}): Promise<boolean> {
  const wanted: KitName[] = [];
  for (const name of await kitsToFetch(home.images, names, refresh)) {
    if (KIT_RECIPES[name].architectures.includes(process.arch)) wanted.push(name);
    else goOnWithout(name, `There is none for ${process.arch}.`);
  }
  if (wanted.length === 0) return false;

  const listed = wanted.join(" and ");
  note(`Fetching the programs for ${listed} from Debian.`);
  const progress = showProgress();
  try {
    const options = { report: progress.report, refresh };
    const results = await fetchKits(home.images, wanted, readRecipe(BASE_RECIPE), options).finally(() =>
      progress.end(),
    );
    for (const result of results) {
      if (result.outcome === "unobtainable") goOnWithout(result.name, result.reason);
      if (result.outcome === "current") note(`The ${result.name} kit is up to date.`);
    }
    return results.some(({ outcome }) => outcome === "fetched");
  } catch (cause) {
    const message = `Fetching the programs for ${listed} failed. It needs a Debian mirror and 1 GB free in ${home.images}. Fix what follows, then run "glovebox setup --kits".\n${messageOf(cause)}`;
    if (refresh) throw new GloveboxError("misconfigured", message, { cause });
    note(message);
    note("Going on without them.");
    return false;
  }
}

function goOnWithout(name: KitName, reason: string): void {
  note(`Going on without fetching the ${name} kit. ${reason}`);
}
