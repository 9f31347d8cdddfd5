// Bundles the TypeScript: the program, the loader that starts it, its help, the SQLite worker, and the isolates' engine.
import { readdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { basename, join } from "node:path";
import { build } from "esbuild";
import { compileCached } from "./code-cache.js";
import { packEngine } from "./engine.js";

const OLD_BUNDLE_MS = 10 * 60_000;
const DEFINE_REQUIRE =
  'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);';

/** A script cannot import Node's own modules. Requiring them is faster too, since an import loads their lazy parts. */
const requireBuiltins = {
  name: "require-builtins",
  setup(plugin) {
    plugin.onResolve({ filter: /^[a-z][\w:/]*$/ }, ({ path, kind }) =>
      isBuiltin(path) && kind !== "require-call" ? { path, namespace: "builtin" } : undefined,
    );
    plugin.onLoad({ filter: /./, namespace: "builtin" }, ({ path }) => ({
      contents: `module.exports = require(${JSON.stringify(path)});`,
    }));
  },
};

/** Zod's other languages would be a tenth of the bundle. */
const englishOnly = {
  name: "english-only",
  setup(plugin) {
    plugin.onLoad({ filter: /\/zod\/v4\/locales\/index\.js$/ }, () => ({
      contents: 'export { default as en } from "./en.js";',
    }));
  },
};

/** Each command loads only the chunks that it needs. */
const IN_CHUNKS = {
  entryPoints: ["src/cli/main.ts"],
  entryNames: "main-[hash]",
  splitting: true,
  banner: { js: DEFINE_REQUIRE },
};

/** Node 20 caches the bytecode only of scripts, so in this form the program is a function that the loader calls. */
const AS_ONE_SCRIPT = {
  entryPoints: ["src/cli/main.ts"],
  entryNames: "whole-[hash]",
  banner: { js: '(async function (require, importMeta) { "use strict";' },
  footer: { js: "})" },
  define: { "import.meta": "importMeta" },
  // V8 keeps the source in memory. Names stay, for stack traces.
  minifyWhitespace: true,
  lineLimit: 200,
};

/** Help runs no command, so it needs nothing that one loads, nor commander's way to run other programs. */
const withoutWork = {
  name: "without-work",
  setup(plugin) {
    plugin.onResolve({ filter: /./ }, ({ path, kind }) => {
      if (kind === "dynamic-import") return { external: true };
      return path === "node:child_process" ? { path, namespace: "nothing" } : undefined;
    });
    plugin.onLoad({ filter: /./, namespace: "nothing" }, () => ({ contents: "module.exports = {};" }));
  },
};

const HELP = {
  entryPoints: ["src/cli/help.ts"],
  entryNames: "quick-help-[hash]",
  format: "iife",
  globalName: "help",
  banner: { js: '(function (require, __dirname) { "use strict";' },
  footer: { js: "return help; })" },
  define: { "import.meta.dirname": "__dirname" },
  plugins: [withoutWork],
  minify: true,
  sourcemap: false,
};

const WORKER = { entryPoints: ["src/store/sqlite-worker.ts"], banner: { js: DEFINE_REQUIRE } };

export async function bundle(root, dist, plugins = []) {
  const filesOf = async (options) => {
    const { outputFiles } = await build({
      absWorkingDir: root,
      outdir: dist,
      bundle: true,
      format: "esm",
      platform: "node",
      target: "node20",
      // pg asks for these only in a Cloudflare worker, or when told to. The user's own e2b is a peer.
      external: ["pg-cloudflare", "pg-native", "e2b"],
      plugins: [...plugins, requireBuiltins, englishOnly],
      sourcemap: true,
      write: false,
      ...options,
    });
    return outputFiles;
  };
  const parts = [...[IN_CHUNKS, AS_ONE_SCRIPT, HELP, WORKER].map(filesOf), packEngine(root, dist, plugins)];
  const files = (await Promise.all(parts)).flat();
  const names = files.map(({ path }) => basename(path));
  const [main, whole, help] = [/^main-\w+\.js$/, /^whole-\w+\.js$/, /^quick-help-\w+\.js$/].map((form) =>
    names.find((name) => form.test(name)),
  );
  const [loader] = await filesOf({
    entryPoints: { cli: "scripts/bundle/loader.js" },
    define: { MAIN: JSON.stringify(main), WHOLE: JSON.stringify(whole) },
    sourcemap: false,
  });
  const [helpLoader] = await filesOf({
    entryPoints: { help: "scripts/bundle/help-loader.js" },
    outExtension: { ".js": ".cjs" },
    format: "cjs",
    define: { HELP: JSON.stringify(help) },
    sourcemap: false,
  });

  // Another command may be starting from dist/, so each file appears whole, and the loaders last.
  for (const file of files) replace(file);
  for (const script of [whole, help]) compileCached(join(dist, script));
  for (const file of [helpLoader, loader]) replace(file);
  // One from an earlier build stays a while, for a command that is still loading.
  removeBundlesBefore(dist, Date.now() - OLD_BUNDLE_MS);
}

/** Scripts are named by their content, and a build writes all of its own again. Their maps and caches go with them. */
export function removeBundlesBefore(dist, timeMs) {
  for (const name of readdirSync(dist)) {
    const [script] = /^.*-[A-Z0-9]{8}\.js/.exec(name) ?? [];
    // A draft is another build's.
    if (!script || /\.\d+$/.test(name)) continue;
    const writtenAt = statSync(join(dist, script), { throwIfNoEntry: false })?.mtimeMs ?? 0;
    if (writtenAt < timeMs) rmSync(join(dist, name), { force: true });
  }
}

function replace({ path, contents }) {
  writeFileSync(`${path}.${process.pid}`, contents);
  renameSync(`${path}.${process.pid}`, path);
}
