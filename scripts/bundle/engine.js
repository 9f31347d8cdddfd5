// Packs all that the isolate lane's engine needs into one file, which the lane unpacks in a container.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";
import { build } from "esbuild";

const QUICKJS = ["quickjs.wasm", "url.so", "encoding.so", "headers.so", "crypto.so", "structured-clone.so"];

/** Scripts, since a thread takes longer and more memory to load a module. */
const FOR_NODE = {
  entryPoints: ["main", "thread", "fetcher", "realm/typescript"].map((name) => `src/engine/${name}.ts`),
  entryNames: "[name]",
  outExtension: { ".js": ".cjs" },
  format: "cjs",
  platform: "node",
  target: "node20",
  define: { "import.meta.dirname": "__dirname" },
};

const FOR_REALMS = {
  entryPoints: ["src/engine/prelude/prelude.ts"],
  format: "iife",
  globalName: "prelude",
  platform: "browser",
  target: "es2023",
  banner: { js: '(function (host) { "use strict";' },
  footer: { js: "return prelude; })" },
};

export async function packEngine(root, dist, plugins) {
  const common = {
    absWorkingDir: root,
    outdir: dist,
    bundle: true,
    minifyWhitespace: true,
    write: false,
    plugins,
  };
  const built = await Promise.all([FOR_NODE, FOR_REALMS].map((each) => build({ ...common, ...each })));
  const { resolve } = createRequire(import.meta.url);
  const files = [
    ...built.flatMap(({ outputFiles }) =>
      outputFiles.map(({ path, contents }) => [basename(path), contents]),
    ),
    ...QUICKJS.map((name) => [name, readFileSync(resolve(`quickjs-wasi/${name}`))]),
  ];
  const encoded = files.map(([name, bytes]) => [name, Buffer.from(bytes).toString("base64")]);
  return { path: join(dist, "engine.json"), contents: JSON.stringify(Object.fromEntries(encoded)) };
}
