/** Every kit's recipe. A kit has the name of its lane. */
import { GVISOR_KIT } from "./gvisor-kit.ts";
import type { KitRecipe } from "./kit-recipe.ts";
import type { KitName } from "./kits.ts";
import { MICROVM_KIT } from "./microvm-kit.ts";

export const KIT_RECIPES: Record<KitName, KitRecipe> = { gvisor: GVISOR_KIT, microvm: MICROVM_KIT };

export const KIT_NAMES = Object.keys(KIT_RECIPES) as KitName[];
