/** The names by which a sandbox's template is known. */
import { splitName } from "../templates/names.ts";
import type { Sandbox } from "./sandbox.ts";

export function templateNameOf(reference: string): string {
  return reference.replace(/:default$/, "");
}

/** Those whose policies a sandbox has. An image's reference has slashes, and no lineage. */
export function templateNamesOf({ template, stack }: Pick<Sandbox, "template" | "stack">): string[] {
  const lineage = stack.custom?.lineage;
  return template.includes("/") && !lineage ? [] : [splitName(template).name, ...(lineage ?? [])];
}

/** By its template's name, with or without the tag, or by its snapshot's. */
export function cameFrom({ template, snapshot = "" }: Sandbox, reference: string): boolean {
  return [template, splitName(template).name, templateNameOf(snapshot)].includes(templateNameOf(reference));
}
