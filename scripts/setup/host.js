// The part of set-up that needs root: the probe, and only then the system packages.
import { fileURLToPath } from "node:url";
import { installPackages } from "./packages.js";
import { checkPrivileges } from "./probe.js";
import { runSetup } from "./shell.js";
import { isRoot, runAsRoot } from "./sudo.js";

const SELF = fileURLToPath(import.meta.url);

export async function prepareHost(packages) {
  if (isRoot()) {
    checkPrivileges();
    installPackages(packages);
    return;
  }
  const status = await runAsRoot([SELF, ...packages]);
  if (status !== 0) process.exit(status);
}

if (process.argv[1] === SELF) void runSetup(undefined, () => prepareHost(process.argv.slice(2)));
