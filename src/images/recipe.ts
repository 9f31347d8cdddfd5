/** What the `base` template is built from: the files in `templates/base`. */
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { configSchema } from "./manifest.ts";

/** Seen from the bundle in `dist/`. */
export const RECIPES = join(import.meta.dirname, "../templates");
export const BASE_RECIPE = join(RECIPES, "base");

const recipeSchema = z.object({ suite: z.string(), packages: z.array(z.string()), config: configSchema });

export interface Recipe extends z.infer<typeof recipeSchema> {
  folder: string;
  /** Changes when any file of the recipe does. */
  hash: string;
}

export function readRecipe(folder: string): Recipe {
  const hash = createHash("sha256");
  for (const name of readdirSync(folder, { recursive: true, encoding: "utf8" }).toSorted()) {
    const path = join(folder, name);
    if (statSync(path).isFile()) hash.update(`${name}\0`).update(readFileSync(path)).update("\0");
  }
  const recipe = recipeSchema.parse(JSON.parse(readFileSync(join(folder, "template.json"), "utf8")));
  return { ...recipe, folder, hash: hash.digest("hex") };
}
