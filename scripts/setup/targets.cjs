// What a build makes, and which of it is out of date. It is CommonJS because `--help` has no time for the module loader.
const { existsSync, readdirSync, statSync } = require("node:fs");
const path = require("node:path");

const ROOT = path.join(__dirname, "../..");

/** A checkout builds itself. An installed package has no sources, and is used as it came. */
const IS_CHECKOUT = existsSync(path.join(ROOT, "src"));

/** The CPUs whose programs a package carries, as `process.arch` names them. */
const CPUS = ["x64", "arm64"];
const PROGRAMS = ["agent", "spawner", "layers", "sudo", "private-ram", "trim", "gpu"];

/** Each with what it is built from, besides the build's scripts and the packages. */
const BUNDLES = {
  "cli.js": ["src"],
  sdk: ["src/sdk"],
  console: ["console", "src"],
  reference: [],
};

/** Where help's texts are. */
const HELP_SOURCES = [
  "src/cli/commands",
  "src/cli/settings",
  "src/cli/program.ts",
  "src/options.ts",
  "package.json",
];

/** A target is a path in dist/. */
function programsFor(cpu) {
  return PROGRAMS.map((program) => `linux-${cpu}/${program}`);
}

/** Its time is when the target's last good build began. */
function stampOf(target) {
  return path.join(ROOT, "dist/stamps", target);
}

function sourcesOf(target) {
  return BUNDLES[target]
    ? [...BUNDLES[target], "scripts/bundle", "package.json", "package-lock.json"]
    : ["native", "scripts/compile.js"];
}

function staleOf(targets, sourcesFor = sourcesOf) {
  const changes = {};
  return targets.filter((target) => {
    const stamp = statSync(stampOf(target), { throwIfNoEntry: false });
    if (!stamp || !existsSync(path.join(ROOT, "dist", target))) return true;
    return sourcesFor(target).some(
      (source) => (changes[source] ??= lastChange(path.join(ROOT, source))) > stamp.mtimeMs,
    );
  });
}

/** Looking at all of src/ would take as long as printing help. Any other command does, and rebuilds help too. */
function isHelpStale() {
  return staleOf(["cli.js"], () => HELP_SOURCES).length > 0;
}

/** A folder's own time counts too, since that is all that a removed file changes. */
function lastChange(file) {
  const stats = statSync(file, { throwIfNoEntry: false });
  let latest = stats?.mtimeMs ?? 0;
  if (stats?.isDirectory())
    for (const name of readdirSync(file)) latest = Math.max(latest, lastChange(`${file}/${name}`));
  return latest;
}

module.exports = { BUNDLES, CPUS, IS_CHECKOUT, isHelpStale, PROGRAMS, programsFor, ROOT, staleOf, stampOf };
