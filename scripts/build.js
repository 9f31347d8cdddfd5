// Builds dist/: the bundled TypeScript and the two static C programs.
import { execFile } from "node:child_process";
import { mkdirSync, readdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { build } from "esbuild";

const root = join(import.meta.dirname, "..");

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

if (process.argv[1] === import.meta.filename) {
  mkdirSync(join(root, "dist"), { recursive: true });
  await Promise.all([
    ...["agent", "spawner"].map((name) => compile(name, join(root, "dist", name), RELEASE_FLAGS)),
    build({
      absWorkingDir: root,
      entryPoints: { cli: "src/cli/main.ts", "sqlite-worker": "src/store/sqlite-worker.ts" },
      outdir: "dist",
      bundle: true,
      splitting: true,
      format: "esm",
      platform: "node",
      target: "node20",
      packages: "external",
      sourcemap: true,
    }),
  ]);
}
