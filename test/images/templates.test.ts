import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, chmodSync, chownSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { locateHome } from "../../src/home.ts";
import { hasBaseTemplate, installBaseTemplate } from "../../src/images/base-template.ts";
import { withFolderLock } from "../../src/images/files.ts";
import { blobPath, packLayer } from "../../src/images/layers.ts";
import { writeManifest } from "../../src/images/manifest.ts";
import { readRecipe } from "../../src/images/recipe.ts";
import { openTemplates } from "../../src/images/templates.ts";
import { TEST_IMAGES } from "../support/server.ts";
import { temporaryFolder } from "./folders.ts";

const CONFIG = { user: "user", env: { LANG: "C.UTF-8" } };

/** A data folder whose `base` is one small layer, stored but not unpacked. */
async function storeTemplate(tree = temporaryFolder({ hello: "hi" })) {
  const home = locateHome(temporaryFolder());
  const layer = await withFolderLock(home.images, async (scratch) => {
    const packed = await packLayer(home.images, scratch, tree);
    await writeManifest(home.images, scratch, "base", {
      version: 1,
      recipe: "first",
      layers: [packed],
      config: CONFIG,
    });
    return packed;
  });
  return { home, blob: blobPath(home.images, layer), manifest: join(home.images, "templates/base.json") };
}

test("a layer unpacks with its owners, setuid bits and extended attributes", async () => {
  const tree = temporaryFolder({ tool: "" });
  chownSync(join(tree, "tool"), 1000, 42);
  chmodSync(join(tree, "tool"), 0o4755);
  execFileSync("setfattr", ["--name=trusted.colour", "--value=green", join(tree, "tool")]);
  const templates = openTemplates((await storeTemplate(tree)).home);

  const image = await templates.find("base");

  const tool = join(image!.layerFolders[0]!, "tool");
  expect(image).toMatchObject(CONFIG);
  expect(await templates.names()).toEqual(["base"]);
  expect(statSync(tool)).toMatchObject({ uid: 1000, gid: 42, mode: 0o104755 });
  expect(
    execFileSync("getfattr", ["--absolute-names", "--only-values", "--name=trusted.colour", tool]).toString(),
  ).toBe("green");
});

test("a template that was found once is found without the disk", async () => {
  const { home } = await storeTemplate();
  const templates = openTemplates(home);
  const image = await templates.find("base");

  rmSync(home.images, { recursive: true });

  expect(await templates.find("base")).toBe(image);
});

test.for(["missing", "", "../templates/base", "base\0", "b".repeat(5000)])(
  "name %# is no template",
  async (name) => {
    expect(await openTemplates((await storeTemplate()).home).find(name)).toBeUndefined();
  },
);

test("servers that share an images folder unpack it once between them", async () => {
  const { home } = await storeTemplate();
  const homes = Array.from({ length: 4 }, () => locateHome(temporaryFolder()));
  for (const other of homes) symlinkSync(home.images, other.images);

  const images = await Promise.all(homes.map((other) => openTemplates(other).find("base")));

  for (const image of images) expect(image).toEqual(images[0]);
  expect(readFileSync(join(images[0]!.layerFolders[0]!, "hello"), "utf8")).toBe("hi");
});

test("a writer that was killed holds no lock, and its scraps are cleared", async () => {
  const { home } = await storeTemplate();
  const script = "mkdir scratch && touch scratch/scrap && echo locked && exec sleep infinity";
  const writer = spawn("flock", ["--no-fork", "lock", "sh", "-c", script], { cwd: home.images });
  await once(writer.stdout, "data");
  const found = openTemplates(home).find("base");

  writer.kill("SIGKILL");

  expect(await found).toBeDefined();
  expect(existsSync(join(home.images, "scratch"))).toBe(false);
});

test("a damaged layer is refused until it is mended", async () => {
  const { home, blob } = await storeTemplate();
  const whole = readFileSync(blob);
  const templates = openTemplates(home);

  appendFileSync(blob, "x");
  await expect(templates.find("base")).rejects.toThrow(/damaged.*glovebox setup/);

  writeFileSync(blob, whole);
  expect(await templates.find("base")).toBeDefined();
});

test.for([
  ['{"version":2}', /format version 2.*Upgrade/],
  ['{"version":1,"lay', /damaged/],
  ['{"version":1}', /damaged/],
] as const)("the manifest %s is refused", async ([content, message]) => {
  const { home, manifest } = await storeTemplate();
  writeFileSync(manifest, content);

  await expect(openTemplates(home).find("base")).rejects.toThrow(message);
});

test("set-up unpacks a stored template again, and counts it stale when the recipe changes", async () => {
  const { home } = await storeTemplate();
  const recipe = { folder: "/nowhere", hash: "first", suite: "trixie", packages: [], config: CONFIG };
  expect(await hasBaseTemplate(home.images, recipe)).toBe(false);

  await installBaseTemplate(home.images, recipe, { report() {} });

  expect(await hasBaseTemplate(home.images, recipe)).toBe(true);
  expect(await hasBaseTemplate(home.images, { ...recipe, hash: "second" })).toBe(false);
});

test("any file of a recipe changes its hash", () => {
  const folder = temporaryFolder({
    "template.json": JSON.stringify({ suite: "trixie", packages: [], config: CONFIG }),
    "files/etc/hosts": "",
  });
  const before = readRecipe(folder).hash;

  appendFileSync(join(folder, "files/etc/hosts"), "x");

  expect(readRecipe(folder).hash).not.toBe(before);
});

test("the real base template holds nothing of the host's", async () => {
  const [root] = (await openTemplates(locateHome(join(TEST_IMAGES, ".."))).find("base"))!.layerFolders;
  const read = (path: string) => readFileSync(join(root!, path), "utf8");
  const list = (path: string) => readdirSync(join(root!, path));

  expect([read("etc/hostname"), read("etc/resolv.conf")]).toEqual(["glovebox\n", ""]);
  expect(list("etc/apt")).not.toContain("sources.list");
  expect(list("etc/apt/sources.list.d")).toEqual(["debian.sources"]);
  expect(list("etc/apt/apt.conf.d").filter((name) => name.includes("mmdebstrap"))).toEqual([]);
  expect([...list("dev"), ...list("tmp"), ...list("var/log/apt")]).toEqual([]);
});
