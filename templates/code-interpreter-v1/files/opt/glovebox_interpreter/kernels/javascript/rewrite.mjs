/** Rewrites a cell, line for line, into a script whose names a later cell may declare again. */
import { createRequire } from "node:module";
import { racingInto } from "./awaits.mjs";
import { IMPORT } from "./loaders.mjs";
import { nameFor, noteDeclarations, renamingInto } from "./shadows.mjs";

const debian = createRequire("/usr/share/nodejs/");
const [acorn, walk] = [debian("acorn"), debian("acorn-walk")];
const SYNTAX = { ecmaVersion: "latest", allowAwaitOutsideFunction: true, allowImportExportEverywhere: true };

/** @typedef {{type: string, start: number, end: number, [field: string]: any}} Node */
/** @typedef {[start: number, end: number, text: string]} Edit */

/** @param {string} cell @param {number} number @param {boolean} hasTypes */
export function rewrite(cell, number, hasTypes) {
  const source = hasTypes ? withoutTypes(cell) : asObjectIfOne(cell);
  const program = acorn.parse(source, SYNTAX);
  program.body.forEach(noteDeclarations);
  /** @type {Edit[]} */
  const edits = program.body.flatMap(editsOf);
  walk.ancestor(program, racingInto(edits, number));
  walk.simple(program, {
    ...renamingInto(edits),
    ImportExpression: ({ start }) => edits.push([start, start + "import".length, IMPORT]),
  });

  let [code, done] = ["", 0];
  for (const [start, end, text] of edits.toSorted((a, b) => a[0] - b[0] || a[1] - b[1])) {
    code += source.slice(done, start) + text + source.slice(start, end).replaceAll(/[^\n]/g, "");
    done = end;
  }
  // Otherwise a cell that ends in a declaration would have the value of some earlier statement.
  const hasValue = program.body.at(-1)?.type === "ExpressionStatement";
  return code + source.slice(done) + (hasValue ? "" : "\n;void 0");
}

/** @param {Node} node @returns {Edit[]} */
function editsOf(node) {
  const { type, start, end } = node;
  if (type === "VariableDeclaration") {
    const unset = node.kind === "var" ? [] : node.declarations.filter(({ init }) => !init);
    const resets = unset.map((each) => [each.end, each.end, each.end === end ? " = void 0;" : " = void 0"]);
    return [[start, start + node.kind.length, "var".padEnd(node.kind.length)], ...resets];
  }
  if (type === "ClassDeclaration") {
    return [
      [start, start, `var ${nameFor(node.id.name)} = `],
      [end, end, ";"],
    ];
  }
  if (type === "ImportDeclaration") {
    return [[start, end, importOf(node)]];
  }
  if (type === "ExportNamedDeclaration") {
    const { declaration } = node;
    return declaration ? [[start, declaration.start, ""], ...editsOf(declaration)] : [[start, end, ";"]];
  }
  return [];
}

/** @param {Node} declaration */
function importOf({ specifiers, source }) {
  const loading = `await ${IMPORT}(${source.raw})`;
  const bindings = specifiers.map(({ type, local, imported }) => {
    if (type === "ImportNamespaceSpecifier") return `${nameFor(local.name)} = ${loading}`;
    return `{ ${imported ? (imported.name ?? imported.raw) : "default"}: ${nameFor(local.name)} } = ${loading}`;
  });
  return bindings.length > 0 ? `var ${bindings.join(", ")};` : `${loading};`;
}

/** As in a console, `{ a: 1 }` is not a block. */
function asObjectIfOne(/** @type {string} */ cell) {
  if (!cell.trimStart().startsWith("{")) return cell;
  try {
    acorn.parse(`(${cell}\n)`, SYNTAX);
    return `(${cell}\n)`;
  } catch {
    return cell;
  }
}

/** Types are removed, and not checked. */
function withoutTypes(/** @type {string} */ cell) {
  // An import that this cell does not use may be meant for the next.
  const options = { onlyRemoveTypeImports: true, allowDeclareFields: true };
  return debian("@babel/core").transformSync(cell, {
    plugins: [[debian("@babel/plugin-transform-typescript"), options]],
    parserOpts: { allowUndeclaredExports: true },
    filename: "/cell.ts",
    configFile: false,
    babelrc: false,
    browserslistConfigFile: false,
    highlightCode: false,
    retainLines: true,
    compact: false,
  }).code;
}
