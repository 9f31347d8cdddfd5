/** The guest's kernel and disks. Those that are slow to make are kept until what they are made from changes. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { copyFile, mkdtemp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { showProgress } from "../../src/cli/progress.ts";
import { bootstrap } from "../../src/images/bootstrap.ts";
import { publish, withFolderLock } from "../../src/images/files.ts";
import { readRecipe } from "../../src/images/recipe.ts";
import { runProgram } from "../../src/program.ts";

export interface Folders {
  cache: string;
  checkout: string;
  /** The prepared images that every test's server shares. */
  images: string;
}

export interface Disks {
  kernel: string;
  initrd: string;
  /** Raw images, by the names that the guest's fstab knows. */
  drives: Record<"system" | "images" | "checkout" | "swap", string>;
}

/** Needs the cache's lock, and its scratch folder. */
export async function prepareDisks({ cache, checkout, images }: Folders, scratch: string): Promise<Disks> {
  // The checkout goes first, while it is still as it was built.
  const checkoutDrive = await makeFileSystem("checkout", checkout, scratch);
  const swap = join(scratch, "swap");
  await runProgram(["truncate", "--size=1G", swap]);

  const recipe = readRecipe(join(checkout, "test/cgroup2/system"));
  const system = await cached(join(cache, "system"), recipe.hash, scratch, async (draft) => {
    console.error("glovebox: Making the guest (Debian 13). The first time on a machine takes a few minutes.");
    const progress = showProgress();
    const tree = await bootstrap(recipe, scratch, progress.report).finally(() => progress.end());
    for (const name of ["vmlinuz", "initrd.img"]) await copyFile(join(tree, name), join(draft, name));
    await makeFileSystem("system", tree, draft);
  });

  const manifest = await readFile(join(images, "templates/base.json"));
  const manifestHash = createHash("sha256").update(manifest).digest("hex");
  const imagesCopy = await cached(join(cache, "images"), manifestHash, scratch, (draft) => {
    console.error("glovebox: Copying the base template to a disk for the guest.");
    return withFolderLock(images, () => makeFileSystem("images", images, draft));
  });

  return {
    kernel: join(system, "vmlinuz"),
    initrd: join(system, "initrd.img"),
    drives: {
      system: join(system, "system.ext4"),
      images: join(imagesCopy, "images.ext4"),
      checkout: checkoutDrive,
      swap,
    },
  };
}

/** Resolves with a folder that `fill` filled for this key. Only the latest key's is kept. */
async function cached(
  parent: string,
  key: string,
  scratch: string,
  fill: (draft: string) => Promise<unknown>,
): Promise<string> {
  const folder = join(parent, key);
  if (existsSync(folder)) return folder;
  await rm(parent, { recursive: true, force: true });
  const draft = await mkdtemp(join(scratch, "draft-"));
  await fill(draft);
  await publish(draft, folder);
  return folder;
}

/** The file is sparse, so its size costs nothing. */
async function makeFileSystem(label: string, contents: string, folder: string): Promise<string> {
  const path = join(folder, `${label}.ext4`);
  await runProgram([
    "mke2fs",
    "-q",
    "-t",
    "ext4",
    "-O",
    "^has_journal",
    "-L",
    label,
    "-d",
    contents,
    path,
    "32G",
  ]);
  return path;
}
