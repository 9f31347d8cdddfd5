// Becomes dist/cli.js. The build defines MAIN and WHOLE, the names of the program's two forms.
import { compileCached } from "./code-cache.js";

if (process.argv[2] === "serve") {
  // The server needs nearly all of the code, and parsing it would be a quarter of its start.
  const run = compileCached(`${import.meta.dirname}/${WHOLE}`).runInThisContext();
  await run(process.getBuiltinModule("node:module").createRequire(import.meta.url), import.meta);
} else {
  await import(`${new URL(MAIN, import.meta.url)}`);
}
