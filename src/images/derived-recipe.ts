/** What a built-in template that lies on `base` is built from: `template.json`, and perhaps `dpkg.cfg`, `files/` and `finish.sh`. */
import { hash } from "node:crypto";
import { existsSync, lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { z } from "zod";
import { GloveboxError, messageOf } from "../errors.ts";
import { configSchema, type Manifest, TEMPLATE_NAME } from "./manifest.ts";

const recipeSchema = z.strictObject({
  on: z.literal("base"),
  packages: z.array(z.string().regex(/^[a-z0-9][a-z0-9+.-]+$/)).default([]),
  config: configSchema.partial().strict().default({}),
});

export interface DerivedRecipe {
  name: string;
  folder: string;
  /** Sorted, so that their order in the file is no reason to build again. */
  packages: string[];
  /** Added to `base`'s, such as paths to leave out. */
  dpkgOptions: string | undefined;
  /** What `files/` holds, apart from folders. */
  files: { path: string; digest: string }[];
  finish: string | undefined;
  /** With `base`'s, for what the recipe leaves out. */
  config: Manifest["config"];
}

export function listDerived(recipes: string): string[] {
  const isDerived = (name: string): boolean =>
    name !== "base" && TEMPLATE_NAME.test(name) && existsSync(join(recipes, name, "template.json"));
  return readdirSync(recipes).filter(isDerived).toSorted();
}

export function laneOfDerived(folder: string): string | undefined {
  return readDescription(join(folder, "template.json")).config.lane;
}

export function readDerivedRecipe(folder: string, inherited: Manifest["config"]): DerivedRecipe {
  const { packages, config } = readDescription(join(folder, "template.json"));
  const read = (name: string): string | undefined =>
    existsSync(join(folder, name)) ? readFileSync(join(folder, name), "utf8") : undefined;
  return {
    name: basename(folder),
    folder,
    packages: [...new Set(packages)].toSorted(),
    dpkgOptions: read("dpkg.cfg"),
    files: listFiles(join(folder, "files")),
    finish: read("finish.sh"),
    config: configSchema.parse({ ...inherited, ...config, env: { ...inherited.env, ...config.env } }),
  };
}

function readDescription(path: string): z.infer<typeof recipeSchema> {
  try {
    return recipeSchema.parse(JSON.parse(readFileSync(path, "utf8")));
  } catch (cause) {
    const reason = cause instanceof z.ZodError ? z.prettifyError(cause) : messageOf(cause);
    throw new GloveboxError("misconfigured", `${path} does not describe a template.\n${reason}`, { cause });
  }
}

function listFiles(root: string, folder = "."): DerivedRecipe["files"] {
  if (!existsSync(root)) return [];
  return readdirSync(join(root, folder))
    .toSorted()
    .flatMap((name) => {
      const [path, source] = [join(folder, name), join(root, folder, name)];
      const status = lstatSync(source);
      if (status.isDirectory()) return listFiles(root, path);
      if (status.isSymbolicLink()) return { path, digest: `link ${readlinkSync(source)}` };
      const kind = status.mode & 0o111 ? "program" : "file";
      return { path, digest: `${kind} ${hash("sha256", readFileSync(source))}` };
    });
}
