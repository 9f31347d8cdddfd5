// `npm test`: sets up a fresh machine, lints, checks types, then runs vitest as root with this script's arguments.
import { join } from "node:path";
import { prepareCheckout, returnToOwner } from "./setup/checkout.js";
import { prepareHost } from "./setup/host.js";
import { missingPackages } from "./setup/packages.js";
import { checkPlatform } from "./setup/probe.js";
import { runAttached, runSetup } from "./setup/shell.js";
import { isRoot, runAsRoot } from "./setup/sudo.js";

/** Holds the `base` template that every test's server shares. */
const PREPARED_HOME = "/var/lib/glovebox-test";

const args = process.argv.slice(2);

async function step(argv, env) {
  const status = await runAttached(argv, { env: { ...process.env, ...env } });
  if (status !== 0) process.exit(status);
}

void runSetup(["npm", "test"], async () => {
  checkPlatform();
  process.chdir(join(import.meta.dirname, ".."));
  await prepareHost(missingPackages(["build", "run", "test"]));
  await prepareCheckout();
  if (!isRoot()) process.exit(await runAsRoot([import.meta.filename, ...args]));

  process.on("exit", returnToOwner);
  await step(["./glovebox", "setup"], { GLOVEBOX_HOME: PREPARED_HOME });
  await step(["npm", "run", "--silent", "lint"]);
  await step(["npm", "run", "--silent", "typecheck"]);
  await step(["node_modules/.bin/vitest", "run", ...args]);
});
