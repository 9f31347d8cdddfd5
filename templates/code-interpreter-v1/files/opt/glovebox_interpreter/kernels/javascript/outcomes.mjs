/** Puts a cell's value, or what it threw, as Jupyter has them. */
import { inspect, types } from "node:util";

/** The convention by which a value offers its own bundle of media types. */
const DISPLAY = Symbol.for("Jupyter.display");
const OWN_FRAME =
  /^\s+at .*(glovebox_interpreter|node:inspector|node:internal|\/usr\/share\/nodejs\/|<anonymous>\)$)/;

/** @param {any} value */
export async function resultOf(value) {
  if (value === undefined) return {};
  const text = { "text/plain": typeof value === "string" ? value : inspect(value, { depth: 4 }) };
  const more = typeof value?.[DISPLAY] === "function" ? await value[DISPLAY]() : jsonOf(value);
  return { result: JSON.parse(JSON.stringify({ ...text, ...more })) };
}

/** @param {unknown} thrown */
export function errorOf(thrown) {
  const error = types.isNativeError(thrown) || thrown instanceof Error ? thrown : undefined;
  const [ename, evalue] = error ? [String(error.name), String(error.message)] : ["Error", inspect(thrown)];
  const traceback = String(error?.stack ?? "")
    .split("\n")
    .filter((line) => !OWN_FRAME.test(line));
  return { error: { ename, evalue, traceback } };
}

/** @param {unknown} value */
function jsonOf(value) {
  const isData =
    Array.isArray(value) || (value !== null && Object.getPrototypeOf(value) === Object.prototype);
  try {
    return isData ? { "application/json": JSON.parse(JSON.stringify(value)) } : {};
  } catch {
    return {};
  }
}
