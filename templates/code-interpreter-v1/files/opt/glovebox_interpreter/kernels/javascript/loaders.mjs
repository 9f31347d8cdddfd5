/** Gives cells `require` and `import`, which look in the current folder and then among global packages. */
import { createRequire } from "node:module";
import process from "node:process";
import { pathToFileURL } from "node:url";

export const IMPORT = "__gloveboxImport";

/** A file in each place from which packages are looked for. */
const origins = () => [`${process.cwd()}/cell`, "/usr/local/lib/cell"];

/** @param {(origin: string) => string} resolveFrom */
function resolve(resolveFrom) {
  const errors = [];
  for (const origin of origins()) {
    try {
      return resolveFrom(origin);
    } catch (error) {
      errors.push(error);
    }
  }
  throw errors[0];
}

export function addLoaders() {
  const require = createRequire(origins()[0]);
  const find = (/** @type {string} */ name) => resolve((origin) => createRequire(origin).resolve(name));
  globalThis.require = Object.assign((name) => require(find(name)), require, { resolve: find });
  Object.defineProperty(globalThis, IMPORT, {
    value: async (name, options) =>
      import(
        resolve((origin) => import.meta.resolve(name, pathToFileURL(origin))),
        options
      ),
  });
}
