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

/** Resolves to the status of the first that fails, or to 0. */
async function runInOrder(commands, env) {
  for (const argv of commands) {
    const status = await runAttached(argv, { env: { ...process.env, ...env } });
    if (status !== 0) return status;
  }
  return 0;
}

void runSetup(["npm", "test"], async () => {
  checkPlatform();
  process.chdir(join(import.meta.dirname, ".."));
  await prepareHost(missingPackages(["build", "run"]));
  await prepareCheckout();
  if (!isRoot()) process.exit(await runAsRoot([import.meta.filename, ...args]));

  process.on("exit", returnToOwner);
  // On a fresh machine each of these keeps one core busy for minutes.
  const statuses = await Promise.all([
    runInOrder([["./glovebox", "setup"]], { GLOVEBOX_HOME: PREPARED_HOME }),
    runInOrder([
      [process.execPath, "scripts/setup/host.js", ...missingPackages(["test"])],
      ["npm", "run", "--silent", "lint"],
      ["npm", "run", "--silent", "typecheck"],
    ]),
  ]);
  process.exit(statuses.find(Boolean) ?? (await runInOrder([["node_modules/.bin/vitest", "run", ...args]])));
});
