// Lints the project's Python with Ruff's WebAssembly build, which npm has. `--write` formats it.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { parse } from "smol-toml";

// Optimising the module would take ten times as long as the linting.
setFlagsFromString("--liftoff-only");
const { Workspace } = await import("@astral-sh/ruff-wasm-nodejs");

process.chdir(join(import.meta.dirname, ".."));
const ruff = new Workspace(parse(readFileSync("ruff.toml", "utf8")), 0);
const paths = ["bench", "examples", "templates", "test"]
  .flatMap((folder) => readdirSync(folder, { recursive: true }).map((name) => join(folder, name)))
  .filter((path) => path.endsWith(".py"));

for (const path of paths) {
  const source = readFileSync(path, "utf8");
  const problems = ruff
    .check(source)
    .map(({ start_location: at, code, message }) => `:${at.row}: ${code} ${message}`);
  const formatted = ruff.format(source);
  if (formatted !== source && process.argv.includes("--write")) writeFileSync(path, formatted);
  else if (formatted !== source) problems.push(': Run "npm run format".');
  for (const problem of problems) console.error(path + problem);
  if (problems.length > 0) process.exitCode = 1;
}
