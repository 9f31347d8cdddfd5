// `npm run test:cgroup2`: sets up a fresh machine, then runs vitest, with this script's arguments, in a QEMU guest.
import { join } from "node:path";
import { prepareCheckout } from "../../scripts/setup/checkout.js";
import { prepareHost } from "../../scripts/setup/host.js";
import { missingPackages } from "../../scripts/setup/packages.js";
import { checkPlatform } from "../../scripts/setup/probe.js";
import { isOnPath, runAttached, runSetup, SetupError } from "../../scripts/setup/shell.js";
import { isRoot, runAsRoot } from "../../scripts/setup/sudo.js";

const PREPARED_HOME = "/var/lib/glovebox-test";
const CACHE = "/var/cache/glovebox/cgroup2";

const args = process.argv.slice(2);

/** Node 20 cannot import TypeScript, and the guest is built by the code that builds the base template. */
async function importTypeScript(path) {
  const { build } = await import("esbuild");
  const outfile = join(CACHE, "host.mjs");
  await build({ entryPoints: [path], outfile, bundle: true, format: "esm", platform: "node" });
  return import(outfile);
}

void runSetup(["npm", "run", "test:cgroup2"], async () => {
  checkPlatform();
  if (process.arch !== "x64") {
    throw new SetupError(`The guest is x86-64 and runs this checkout's programs, so use an x86-64 machine.`);
  }
  process.chdir(join(import.meta.dirname, "../.."));
  const qemu = isOnPath("qemu-system-x86_64") ? [] : ["qemu-system-x86"];
  await prepareHost([...missingPackages(["build", "run"]), ...qemu]);
  await prepareCheckout();
  if (!isRoot()) process.exit(await runAsRoot([import.meta.filename, ...args]));

  const env = { ...process.env, GLOVEBOX_HOME: PREPARED_HOME };
  const status = await runAttached(["./glovebox", "setup"], { env });
  if (status !== 0) process.exit(status);

  const { testInGuest } = await importTypeScript("test/cgroup2/test-in-guest.ts");
  const folders = { cache: CACHE, checkout: process.cwd(), images: join(PREPARED_HOME, "images") };
  process.exitCode = await testInGuest(folders, args).catch((error) => {
    throw error.name === "GloveboxError" ? new SetupError(error.message) : error;
  });
});
