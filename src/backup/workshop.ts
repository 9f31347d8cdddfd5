/** The folder in which a restore gathers its files. It marks a data folder that is not whole yet. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { GloveboxError } from "../errors.ts";
import type { Home } from "../home.ts";

export function workshopOf(home: Home): string {
  return join(home.root, "restoring");
}

export function checkNotRestoring(home: Home): void {
  if (!existsSync(workshopOf(home))) return;
  throw new GloveboxError(
    "misconfigured",
    `A restore into ${home.root} is under way, or was interrupted. Wait for it, or run "glovebox restore" again.`,
  );
}
