/** A cell's `const URL` must not replace the `URL` that `fetch` uses, so from then on cells use another name for it. */

/** @typedef {import("./rewrite.mjs").Node} Node */
/** @typedef {import("./rewrite.mjs").Edit} Edit */

const BUILT_IN = new Set(Object.getOwnPropertyNames(globalThis));
/** @type {Set<string>} */
const shadowed = new Set();

/** @param {string} name */
export function nameFor(name) {
  return shadowed.has(name) ? `${name}$` : name;
}

/** @param {Node} statement One at the top of a cell. */
export function noteDeclarations(statement) {
  const { declaration, declarations, specifiers, id } = statement;
  if (declaration) return noteDeclarations(declaration);
  const patterns = (declarations ?? specifiers)?.map((each) => each.id ?? each.local) ?? [id];
  for (const name of patterns.flatMap(namesIn)) {
    if (!BUILT_IN.has(name) || shadowed.has(name)) continue;
    shadowed.add(name);
    globalThis[nameFor(name)] = globalThis[name];
  }
}

/**
 * Visitors for acorn-walk. They rename in every scope alike, which keeps the meaning.
 * @param {Edit[]} edits
 */
export function renamingInto(edits) {
  const rename = (/** @type {Node} */ { name, start, end }) => {
    if (shadowed.has(name)) edits.push([start, end, nameFor(name)]);
  };
  const spellOutKeys = (/** @type {Node} */ { properties }) => {
    for (const { shorthand, key, start } of properties)
      if (shorthand && shadowed.has(key.name)) edits.push([start, start, `${key.name}: `]);
  };
  return {
    Identifier: rename,
    VariablePattern: rename,
    ObjectExpression: spellOutKeys,
    ObjectPattern: spellOutKeys,
  };
}

/** @param {Node | null} pattern @returns {string[]} */
function namesIn(pattern) {
  if (!pattern) return [];
  if (pattern.type === "Identifier") return [pattern.name];
  const { properties, elements, value, left, argument } = pattern;
  return (properties ?? elements ?? [value ?? left ?? argument]).flatMap(namesIn);
}
