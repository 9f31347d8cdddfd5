// `npm run bench` and `npm run soak`: sets up a fresh machine, builds the one that is named, then runs it as root.
import { join } from "node:path";
import { prepareCheckout, returnToOwner } from "../scripts/setup/checkout.js";
import { prepareHost } from "../scripts/setup/host.js";
import { missingPackages } from "../scripts/setup/packages.js";
import { checkPlatform } from "../scripts/setup/probe.js";
import { isOnPath, runAttached, runSetup } from "../scripts/setup/shell.js";
import { isRoot, runAsRoot } from "../scripts/setup/sudo.js";

/** Holds the `base` template, which the tests use too. */
const PREPARED_HOME = "/var/lib/glovebox-test";
/** Each package that sandbox-runtime or the mock network needs, and the program that it provides. */
const BASELINE_PACKAGES = {
  bubblewrap: "bwrap",
  socat: "socat",
  ripgrep: "rg",
  iproute2: "ip",
  openssl: "openssl",
};

const ENTRIES = { bench: "bench/main.ts", soak: "bench/soak/main.ts" };

const [script, ...args] = process.argv.slice(2);

const named = args.filter(
  (arg, at) => !arg.startsWith("-") && !["--json", "--runtime"].includes(args[at - 1]),
);
const needsPostgres =
  script === "bench" && (named.length === 0 || named.includes("cluster") || named.includes("placement"));

async function step(argv, options) {
  const status = await runAttached(argv, options);
  if (status !== 0) process.exit(status);
}

async function buildBenchmark() {
  const { build } = await import("esbuild");
  const { C_FLAGS } = await import("../scripts/compile.js");
  await build({
    entryPoints: [{ in: ENTRIES[script], out: script }, "bench/programs/*.ts"],
    entryNames: "[name]",
    // As deep as test/support/, whose server finds dist/cli.js by a relative path.
    outdir: "dist/bench",
    bundle: true,
    format: "esm",
    platform: "node",
    target: "node20",
    packages: "external",
  });
  const compiler = [process.env.CC ?? "cc", ...C_FLAGS, "-O2", "-static"];
  await step([...compiler, "bench/programs/launcher.c", "-o", "dist/bench/launcher"]);
}

void runSetup(["npm", "run", script, "--", ...args], async () => {
  checkPlatform();
  process.chdir(join(import.meta.dirname, ".."));
  const forBaselines = Object.keys(BASELINE_PACKAGES).filter((name) => !isOnPath(BASELINE_PACKAGES[name]));
  await prepareHost([
    ...missingPackages(["build", "run", "pack", ...(needsPostgres ? ["test"] : [])]),
    ...forBaselines,
  ]);
  await prepareCheckout();
  if (!isRoot()) process.exit(await runAsRoot([import.meta.filename, script, ...args]));

  process.on("exit", returnToOwner);
  await step(["./glovebox", "setup"], { env: { ...process.env, GLOVEBOX_HOME: PREPARED_HOME } });
  await buildBenchmark();
  // Detached, so that Ctrl-C reaches only the benchmark, which needs its servers alive to remove their sandboxes.
  await step([process.execPath, `dist/bench/${script}.js`, ...args], { detached: true });
});
