// Builds dist/: the bundled TypeScript and the two static C programs. Arguments pick among them.
import { execFile } from "node:child_process";
import { mkdirSync, readdirSync, renameSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { build } from "esbuild";
import { TARGETS } from "./setup/checkout.js";

const root = join(import.meta.dirname, "..");
const dist = join(root, "dist");
const OLD_CHUNK_MS = 10 * 60_000;

export const C_FLAGS = ["-std=gnu17", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wshadow", "-Werror"];
const RELEASE_FLAGS = ["-O2", "-s", "-static", "-fstack-protector-strong", "-Wl,--gc-sections"];

export async function compile(program, output, flags) {
  const folder = join(root, "native", program);
  const sources = readdirSync(folder)
    .filter((name) => name.endsWith(".c"))
    .map((name) => join(folder, name));
  // Running sandboxes execute the old file, so it is replaced and never overwritten.
  const draft = `${output}.${process.pid}`;
  await promisify(execFile)(process.env.CC ?? "cc", [...C_FLAGS, ...flags, ...sources, "-o", draft]);
  renameSync(draft, output);
}

async function bundle() {
  const { outputFiles } = await build({
    absWorkingDir: root,
    entryPoints: { cli: "src/cli/main.ts", "sqlite-worker": "src/store/sqlite-worker.ts" },
    outdir: "dist",
    bundle: true,
    splitting: true,
    format: "esm",
    platform: "node",
    target: "node20",
    // Loading packages' many small files would double the server's start. These two must be found where they are.
    external: ["libsql", "pino"],
    banner: { js: 'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);' },
    sourcemap: true,
    write: false,
  });
  // Another command may be starting from dist/, so each file appears whole, and the entry point last.
  const isEntry = ({ path }) => path === join(dist, "cli.js");
  for (const { path, contents } of [
    ...outputFiles.filter((file) => !isEntry(file)),
    ...outputFiles.filter(isEntry),
  ]) {
    writeFileSync(`${path}.${process.pid}`, contents);
    renameSync(`${path}.${process.pid}`, path);
  }
}

/** Chunks are named by their content. One from an earlier build stays a while, for a command that is still loading. */
function removeOldChunks() {
  for (const name of readdirSync(dist).filter((file) => /-[A-Z0-9]{8}\.js(\.map)?$/.test(file))) {
    const path = join(dist, name);
    if (Date.now() - statSync(path).mtimeMs > OLD_CHUNK_MS) rmSync(path);
  }
}

async function buildTarget(target) {
  const startedAt = new Date();
  if (target === "cli.js") {
    await bundle();
    removeOldChunks();
  } else {
    await compile(target, join(dist, target), RELEASE_FLAGS);
  }
  // A source that was saved during the build then counts as newer.
  utimesSync(join(dist, target), startedAt, startedAt);
}

if (process.argv[1] === import.meta.filename) {
  // A sandbox's own uid must be able to run the agent.
  process.umask(0o022);
  mkdirSync(dist, { recursive: true });
  const named = process.argv.slice(2);
  await Promise.all((named.length > 0 ? named : Object.keys(TARGETS)).map(buildTarget));
}
