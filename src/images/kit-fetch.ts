/** Fetches kits from Debian into a folder of images. Earlier ones stay, because sandboxes may run on them. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { chmod, mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { ReportProgress } from "./bootstrap.ts";
import { DebianArchive, type Versions } from "./debian-archive.ts";
import { publish, withFolderLock } from "./files.ts";
import { findHostRunsc } from "./gvisor-kit.ts";
import type { KitRecipe } from "./kit-recipe.ts";
import { KIT_RECIPES } from "./kit-recipes.ts";
import { findKit, type KitName, kitsFolderOf } from "./kits.ts";
import type { Recipe } from "./recipe.ts";

export interface FetchOptions {
  report: ReportProgress;
  /** Asks the mirror even for a kit that is there, which picks up Debian's updates. */
  refresh?: boolean;
}

export type Fetched = { name: KitName } & (
  | { outcome: "fetched" | "current" }
  | { outcome: "unobtainable"; reason: string }
);

/** Those of `names` that the mirror must be asked for. */
export async function kitsToFetch(images: string, names: KitName[], refresh = false): Promise<KitName[]> {
  const wanted = names.filter((name) => refresh || !findKit(images, name));
  return wanted.includes("gvisor") && (await findHostRunsc())
    ? wanted.filter((name) => name !== "gvisor")
    : wanted;
}

/** Kits have a lock of their own, so that templates can be built meanwhile. */
export function fetchKits(
  images: string,
  names: KitName[],
  base: Recipe,
  { report, refresh }: FetchOptions,
): Promise<Fetched[]> {
  return withFolderLock(kitsFolderOf(images), async (scratch) => {
    const wanted = await kitsToFetch(images, names, refresh);
    if (wanted.length === 0) return [];
    report("Finding a Debian mirror");
    const archive = await DebianArchive.open(base, scratch);
    if (!archive.hasSecurityUpdates) report("No mirror has Debian's security updates: fetching without them");
    const results: Fetched[] = [];
    for (const name of wanted) results.push(await fetchKit(images, name, archive, scratch, report));
    return results;
  });
}

async function fetchKit(
  images: string,
  name: KitName,
  archive: DebianArchive,
  scratch: string,
  report: ReportProgress,
): Promise<Fetched> {
  const recipe = KIT_RECIPES[name];
  const lacking = await archive.lacking(recipe.packages);
  if (lacking.length > 0)
    return { name, outcome: "unobtainable", reason: `The Debian mirror has no ${lacking.join(", ")}.` };

  const chosen = await recipe.choose((packages) => archive.resolve(packages));
  const id = idOf(recipe, chosen);
  if (findKit(images, name)?.id === id) return { name, outcome: "current" };

  const versions = recipe.describe(chosen);
  const folder = join(kitsFolderOf(images), `${name}-${id}`);
  if (!existsSync(folder)) {
    const total = Object.keys(chosen).length;
    let done = 0;
    const tree = await archive.extract(chosen, () =>
      report(`Downloading for ${name}`, { done: Math.min(++done, total), total }),
    );
    report(`Assembling the ${name} kit`);
    const draft = await mkdtemp(join(scratch, "kit-"));
    await chmod(draft, 0o755);
    await recipe.assemble(tree, draft, versions);
    await publish(draft, folder);
  }
  const manifest = join(scratch, "kit.json");
  await writeFile(manifest, `${JSON.stringify({ version: 1, id, versions })}\n`);
  await publish(manifest, join(kitsFolderOf(images), `${name}.json`));
  return { name, outcome: "fetched" };
}

/** The same on every host that gets the same packages. */
function idOf({ revision }: KitRecipe, chosen: Versions): string {
  const packages = Object.entries(chosen).map(([name, version]) => `${name}=${version}`);
  return createHash("sha256")
    .update([revision, process.arch, ...packages.toSorted()].join("\n"))
    .digest("hex")
    .slice(0, 16);
}
