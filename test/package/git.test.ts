/** Installed from a git URL, where npm builds the package in a clone. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { temporaryFolder } from "../images/folders.ts";
import { scaled } from "../support/deadlines.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { expectToWork } from "./main-job.ts";
import { installGlobally, installInProject, publishToGit, withoutCrossCompiler } from "./npm.ts";

const cpusOf = ({ folder }) => readdirSync(join(folder, "dist")).filter((name) => name.startsWith("linux-"));

const timeout = scaled(600_000);

test("it works globally, on a machine with no cross compiler", { timeout }, async () => {
  const scratch = temporaryFolder();
  const url = await publishToGit(join(scratch, "repository"));

  const env = withoutCrossCompiler(join(scratch, "bin"));
  const global = await installGlobally(url, join(scratch, "prefix"), { env });

  await expectToWork(global);
  expect(cpusOf(global)).toEqual([`linux-${process.arch}`]);
});

if (IS_LONG_RUN) {
  test("it works in a project, with the programs for both CPUs", { timeout }, async () => {
    const scratch = temporaryFolder();
    const url = await publishToGit(join(scratch, "repository"));

    const local = await installInProject(url, join(scratch, "project"));

    await expectToWork(local);
    expect(cpusOf(local)).toEqual(["linux-arm64", "linux-x64"]);
  });
}
