/** Stops an interrupted cell where it waits. Otherwise it would wake, and run on during later cells. */

/** @typedef {import("./rewrite.mjs").Node} Node */
/** @typedef {import("./rewrite.mjs").Edit} Edit */

const [AWAIT, EACH] = ["__gloveboxAwait", "__gloveboxEach"];

/** The number of the cell that may go on, or 0. */
let allowed = 0;
/** A cell's top level waits for one thing at a time. @type {(error: unknown) => void} */
let failWait = () => {};

/** @param {number} cell */
export function allow(cell) {
  allowed = cell;
}

/** The cell's `await` throws, so its `finally` runs. If it catches that, its next `await` never returns. */
export function abort(/** @type {unknown} */ error) {
  allowed = 0;
  failWait(error);
}

/** @param {number} cell @param {unknown} value */
function race(cell, value) {
  const waiting = Promise.resolve(value);
  return new Promise((resolve, reject) => {
    if (cell === allowed) failWait = reject;
    waiting.then(
      (result) => cell === allowed && resolve(result),
      (error) => cell === allowed && reject(error),
    );
  });
}

/** @param {number} cell @param {AsyncIterable<unknown>} values */
async function* each(cell, values) {
  for await (const value of values) {
    if (cell !== allowed) break;
    yield value;
  }
  await race(cell, undefined);
}

Object.defineProperties(globalThis, { [AWAIT]: { value: race }, [EACH]: { value: each } });

/**
 * Visitors for acorn-walk's `ancestor`. Functions are left as they are written, since they may outlive the cell
 * or be sent elsewhere as text. So is `finally`, which must be able to finish.
 * @param {Edit[]} edits
 * @param {number} cell
 */
export function racingInto(edits, cell) {
  /** @param {Node[]} path @param {string} name @param {number} start @param {number} end */
  const wrap = (path, name, start, end) => {
    if (path.some((node, at) => node.type.includes("Function") || path[at - 1]?.finalizer === node)) return;
    edits.push([start, start, ` ${name}(${cell}, (`], [end, end, "))"]);
  };
  return {
    AwaitExpression: (/** @type {Node} */ { start, end }, /** @type {Node[]} */ path) =>
      wrap(path, AWAIT, start + "await".length, end),
    ForOfStatement: (/** @type {Node} */ loop, /** @type {Node[]} */ path) =>
      loop.await && wrap(path, EACH, loop.right.start, loop.right.end),
  };
}
