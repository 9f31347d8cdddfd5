/** Reads NVIDIA's specification for the Container Device Interface. Its hooks are never run, and its variables not set. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { messageOf } from "../../errors.ts";
import { namesIn } from "../../trees.ts";
import { MissingRequirement } from "../lane.ts";

const KIND = "nvidia.com/gpu";
/** The first wins, as the standard has it. */
const FOLDERS = ["var/run/cdi", "etc/cdi"];

const Path = z.string().startsWith("/");
const Edits = z.object({
  deviceNodes: z.array(z.object({ path: Path, hostPath: Path.nullish() })).nullish(),
  mounts: z.array(z.object({ containerPath: Path, hostPath: Path })).nullish(),
});
const Specification = z.object({
  containerEdits: Edits.nullish(),
  devices: z.array(
    z.object({ name: z.union([z.string(), z.number()]).transform(String), containerEdits: Edits }),
  ),
});

export type Cdi = z.infer<typeof Specification> & { file: string };

export function badCdi(file: string, problem: string): MissingRequirement {
  return new MissingRequirement(
    `The CDI specification ${file} ${problem}.`,
    `Run "nvidia-ctk cdi generate --output=${file}", or remove the file.`,
  );
}

export async function findCdi(root: string): Promise<Cdi | undefined> {
  for (const folder of FOLDERS.map((each) => join(root, each))) {
    for (const name of (await namesIn(folder)).filter((each) => /\.(ya?ml|json)$/.test(each)).toSorted()) {
      const cdi = await readCdi(join(folder, name));
      if (cdi) return cdi;
    }
  }
  return undefined;
}

/** Nothing, if it is another vendor's. */
async function readCdi(file: string): Promise<Cdi | undefined> {
  const text = readFileSync(file, "utf8");
  if (text.includes("\0")) throw badCdi(file, "is not in UTF-8");
  // A fault in another vendor's file is no business of ours.
  if (!text.includes("nvidia")) return undefined;
  // YAML includes JSON.
  const { parse } = await import("yaml");
  let document;
  try {
    document = parse(text, { logLevel: "error" }) as { kind?: unknown } | null;
  } catch (error) {
    throw badCdi(file, `cannot be read: ${messageOf(error).split("\n")[0]!.replace(/:$/, "")}`);
  }
  if (typeof document?.kind !== "string") throw badCdi(file, "has no kind");
  if (document.kind !== KIND) return undefined;
  const { data, error } = Specification.safeParse(document);
  if (data) return { ...data, file };
  const { path, message } = error.issues[0]!;
  throw badCdi(file, `is wrong at ${path.join(".")}: ${message}`);
}
