// Readies the host and the checkout, becomes root for the commands that need it, and starts the CLI.
// This file and setup/ are plain JavaScript with no dependencies, because they run before anything is installed.
import { hasDependencies, prepareCheckout, staleTargets } from "./setup/checkout.js";
import { prepareHost } from "./setup/host.js";
import { missingPackages } from "./setup/packages.js";
import { checkPlatform } from "./setup/probe.js";
import { runSetup } from "./setup/shell.js";
import { isRoot, runAsRoot } from "./setup/sudo.js";

/** The commands that run as root, and the groups of system packages that each installs. */
const ROOT_COMMANDS = new Map([
  ["setup", ["run"]],
  ["serve", ["run"]],
  ["start", ["run"]],
  ["doctor", []],
  ["join", []],
]);

const args = process.argv.slice(2);
const wantsHelp = args.includes("--help") || args.includes("-h");
const groups = wantsHelp ? undefined : ROOT_COMMANDS.get(args[0]);

void runSetup(["./glovebox", ...args], async () => {
  checkPlatform();
  const isFirstRun = !hasDependencies();
  const needsBuild = isFirstRun || staleTargets().length > 0;
  if (isFirstRun || (needsBuild && missingPackages(["build"]).length > 0)) {
    await prepareHost(missingPackages(["build", ...(groups ?? ["run"])]));
  }
  if (needsBuild) await prepareCheckout();

  if (groups) {
    if (!isRoot()) process.exit(await runAsRoot([import.meta.filename, ...args]));
    await prepareHost(missingPackages(groups));
  }
  await import("../dist/cli.js");
});
