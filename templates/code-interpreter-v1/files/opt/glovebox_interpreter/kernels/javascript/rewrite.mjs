/** Rewrites a cell, line for line, into a script whose names a later cell may declare again. */
import { createRequire } from "node:module";
import { IMPORT } from "./loaders.mjs";

const debian = createRequire("/usr/share/nodejs/");
const [acorn, walk] = [debian("acorn"), debian("acorn-walk")];

/** @typedef {{type: string, start: number, end: number, [field: string]: any}} Node */
/** @typedef {[start: number, end: number, text: string]} Edit */

/**
 * @param {string} cell
 * @param {boolean} hasTypes
 * @returns {{code: string, names: string[]}} The script, and the globals that it declares.
 */
export function rewrite(cell, hasTypes) {
  const source = hasTypes ? withoutTypes(cell) : cell;
  const program = acorn.parse(source, {
    ecmaVersion: "latest",
    allowAwaitOutsideFunction: true,
    allowImportExportEverywhere: true,
  });
  /** @type {Edit[]} */
  const edits = [];
  /** @type {string[]} */
  const names = [];
  walk.simple(program, {
    ImportExpression: ({ start }) => edits.push([start, start + "import".length, IMPORT]),
  });
  for (const statement of program.body) edits.push(...editsOf(statement, names));

  let [code, done] = ["", 0];
  for (const [start, end, text] of edits.toSorted((a, b) => a[0] - b[0] || a[1] - b[1])) {
    code += source.slice(done, start) + text + source.slice(start, end).replaceAll(/[^\n]/g, "");
    done = end;
  }
  // Otherwise a cell that ends in a declaration would have the value of some earlier statement.
  const hasValue = program.body.at(-1)?.type === "ExpressionStatement";
  return { code: code + source.slice(done) + (hasValue ? "" : "\n;void 0"), names };
}

/** @param {Node} node @param {string[]} names @returns {Edit[]} */
function editsOf(node, names) {
  const { type, start, end } = node;
  if (type === "VariableDeclaration") {
    names.push(...node.declarations.flatMap(({ id }) => namesIn(id)));
    const unset = node.kind === "var" ? [] : node.declarations.filter(({ init }) => !init);
    const resets = unset.map((each) => [each.end, each.end, each.end === end ? " = void 0;" : " = void 0"]);
    return [[start, start + node.kind.length, "var".padEnd(node.kind.length)], ...resets];
  }
  if (type === "ClassDeclaration") {
    names.push(node.id.name);
    return [
      [start, start, `var ${node.id.name} = `],
      [end, end, ";"],
    ];
  }
  if (type === "ImportDeclaration") {
    names.push(...node.specifiers.map(({ local }) => local.name));
    return [[start, end, importOf(node)]];
  }
  if (type === "ExportNamedDeclaration") {
    const { declaration } = node;
    return declaration
      ? [[start, declaration.start, ""], ...editsOf(declaration, names)]
      : [[start, end, ";"]];
  }
  return [];
}

/** @param {Node} declaration */
function importOf({ specifiers, source }) {
  const loading = `await ${IMPORT}(${source.raw})`;
  const bindings = specifiers.map(({ type, local, imported }) => {
    if (type === "ImportNamespaceSpecifier") return `${local.name} = ${loading}`;
    return `{ ${imported ? (imported.name ?? imported.raw) : "default"}: ${local.name} } = ${loading}`;
  });
  return bindings.length > 0 ? `var ${bindings.join(", ")};` : `${loading};`;
}

/** @param {Node | null} pattern @returns {string[]} */
function namesIn(pattern) {
  if (!pattern) return [];
  if (pattern.type === "Identifier") return [pattern.name];
  const { properties, elements, value, left, argument } = pattern;
  return (properties ?? elements ?? [value ?? left ?? argument]).flatMap(namesIn);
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
