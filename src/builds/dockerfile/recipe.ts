import type { Recipe } from "../workshop.ts";
export interface Dockerfile {
  text: string;
  filesHash?: string | undefined;
  args: Record<string, string>;
  target?: string | undefined;
  startCommand?: string | undefined;
  readyCommand?: string | undefined;
}
/** Fails at once, with the line, if the text cannot be built. */
export function dockerfileRecipe(_dockerfile: Dockerfile): Recipe {
  throw new Error("");
}
