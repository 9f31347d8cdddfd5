/** Puts a cell's value, or what it threw, as Jupyter has them. */
import { inspect, types } from "node:util";

/** The convention by which a value offers its own bundle of media types. */
const DISPLAY = Symbol.for("Jupyter.display");
/** The limit on a result, less some room for the rest of its message. */
const MAX_BYTES = 32 * 2 ** 20 - 2 ** 16;
const OWN_FRAME =
  /^\s+at .*(glovebox_interpreter|node:inspector|node:internal|\/usr\/share\/nodejs\/|<anonymous>\)$)/;

/** @param {any} value */
export async function resultOf(value) {
  if (value === undefined) return {};
  const text = { "text/plain": typeof value === "string" ? value : inspect(value, { depth: 4 }) };
  const more = typeof value?.[DISPLAY] === "function" ? await value[DISPLAY]() : jsonOf(value, text);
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

/** The kernel sends JSON as ASCII, with six characters for each other one. @param {string} json */
function sentLength(json) {
  return json.length + 5 * json.replaceAll(/[ -~]+/g, "").length;
}

/** @param {unknown} value @param {object} text The form that it is sent with. */
function jsonOf(value, text) {
  const isData =
    Array.isArray(value) || (value !== null && Object.getPrototypeOf(value) === Object.prototype);
  try {
    if (!isData) return {};
    const json = JSON.stringify(value);
    const fits = sentLength(json + JSON.stringify(text)) <= MAX_BYTES;
    return fits ? { "application/json": JSON.parse(json) } : {};
  } catch {
    return {};
  }
}
