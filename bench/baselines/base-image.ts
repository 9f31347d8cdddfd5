/** The `base` template's files, so that the baselines run the same programs as a sandbox. */
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { locateHome } from "../../src/home.ts";
import { openTemplates } from "../../src/images/templates.ts";
import { TEST_IMAGES } from "../../test/support/server.ts";

export async function findBaseImage() {
  const image = await openTemplates(locateHome(dirname(TEST_IMAGES))).find("base");
  const [root, ...upperLayers] = image?.layerFolders ?? [];
  if (!image || !root || upperLayers.length > 0) {
    throw new Error(`The baselines need a base template of one layer in ${TEST_IMAGES}.`);
  }
  const { user } = image;
  const accounts = readFileSync(join(root, "etc/passwd"), "utf8").split("\n");
  const [, , uid, , , home] = accounts.find((line) => line.startsWith(`${user}:`))!.split(":");
  return {
    root,
    uid: Number(uid),
    cwd: home!,
    env: { HOME: home!, USER: user, LOGNAME: user, ...image.env },
  };
}
