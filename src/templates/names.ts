/** Templates' names and tags, as users write them. */
import { invalid } from "../errors.ts";

export const DEFAULT_TAG = "default";

const NAME = /^[a-z0-9][a-z0-9_-]{0,127}$/;
const TAG = /^[a-z0-9_][a-z0-9._-]{0,127}$/;
const BUILD_ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

/** E2B's own templates, which its SDKs ask for on behalf of a feature. */
const E2B_FEATURES = new Map([
  ["mcp-gateway", "E2B's MCP gateway and its catalogue. Run the MCP server as a command in a sandbox"],
  ["devcontainer", "E2B's dev containers. Build a template from the dev container's Dockerfile"],
]);

export interface Named {
  team?: string | undefined;
  name: string;
  tag?: string | undefined;
}

/** `team/name:tag`, of which only the name is needed. Letter case counts only in the team's name. */
export function splitName(reference: string): Named {
  const [, team, name = "", tag] = /^(?:(.*)\/)?([^:]*)(?::(.*))?$/s.exec(reference.trim())!;
  return { team, name: name.toLowerCase(), tag: tag?.toLowerCase() };
}

/** A built-in template has no team, and only the default tag. */
export function mayBeBuiltIn({ team, tag = DEFAULT_TAG }: Named): boolean {
  return team === undefined && tag === DEFAULT_TAG;
}

export function withTag(name: string, tag: string = DEFAULT_TAG): string {
  return tag === DEFAULT_TAG ? name : `${name}:${tag}`;
}

/** Why a template is missing, if it is one of E2B's that stands for a feature. */
export function unsupportedHint(reference: string): string | undefined {
  const feature = E2B_FEATURES.get(splitName(reference).name);
  return feature && `Glovebox does not support ${feature}.`;
}

export function checkName(name: string): void {
  if (!NAME.test(name))
    throw invalid(
      `"${name}" cannot name a template. Use up to 128 letters, digits, "_" and "-", starting with a letter or a digit.`,
    );
}

export function normalTags(tags: string[]): string[] {
  const normal = [...new Set(tags.map((tag) => tag.trim().toLowerCase()))];
  const bad = normal.find((tag) => !TAG.test(tag) || BUILD_ID.test(tag));
  if (bad === undefined) return normal;
  throw invalid(
    `"${bad}" cannot be a tag. Use up to 128 letters, digits, "_", "-" and "." that do not form a build's id.`,
  );
}
