// `npm run test:cluster`: sets up a fresh machine, then installs the chart on a real Kubernetes and tests through it.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { prepareCheckout, returnToOwner } from "../../../scripts/setup/checkout.js";
import { prepareHost } from "../../../scripts/setup/host.js";
import { missingPackages, postgresFolder } from "../../../scripts/setup/packages.js";
import { checkPlatform } from "../../../scripts/setup/probe.js";
import { isOnPath, runSetup, SetupError } from "../../../scripts/setup/shell.js";
import { isRoot, runAsRoot } from "../../../scripts/setup/sudo.js";

const BUNDLE = "/var/cache/glovebox/cluster-lab/main.mjs";

const args = process.argv.slice(2);

function missingForLab() {
  const isPresent = {
    buildah: isOnPath("buildah"),
    containerd: isOnPath("containerd"),
    "containernetworking-plugins": existsSync("/usr/lib/cni/ptp"),
    iproute2: isOnPath("ip"),
    iptables: isOnPath("iptables"),
    nftables: isOnPath("nft"),
    postgresql: postgresFolder(),
    runc: isOnPath("runc"),
  };
  return Object.keys(isPresent).filter((name) => !isPresent[name]);
}

/** Node 20 cannot import TypeScript, and the chaos tests share the lab's code. */
async function importLab() {
  const { build } = await import("esbuild");
  const entryPoints = ["test/cluster/kubernetes/lab/main.ts"];
  await build({ entryPoints, outfile: BUNDLE, bundle: true, format: "esm", platform: "node" });
  return import(BUNDLE);
}

void runSetup(["npm", "run", "test:cluster"], async () => {
  checkPlatform();
  process.chdir(join(import.meta.dirname, "../../.."));
  await prepareHost([...missingPackages(["build", "run"]), ...missingForLab()]);
  await prepareCheckout();
  if (!isRoot()) process.exit(await runAsRoot([import.meta.filename, ...args], "inherit"));

  process.on("exit", returnToOwner);
  const { main, LabError } = await importLab();
  process.exitCode = await main(args).catch((error) => {
    throw error instanceof LabError ? new SetupError(error.message) : error;
  });
});
