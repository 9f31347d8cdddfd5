/** Evaluates a script as a browser's console does, which is V8's only way to have `await` among global declarations. */
import { Session } from "node:inspector/promises";

const RECEIVER = "__gloveboxReceive";
const objectGroup = "cell";

const session = new Session();
session.connect();

/** @type {unknown} */
let received;
Object.defineProperty(globalThis, RECEIVER, { value: (value) => void (received = value) });
const { result: global } = await session.post("Runtime.evaluate", { expression: "globalThis" });

/**
 * Resolves to the value of the last expression.
 * @param {string} code
 * @param {string} filename
 */
export async function evaluate(code, filename) {
  const expression = `${code}\n//# sourceURL=${filename}`;
  const { result, exceptionDetails } = await session.post("Runtime.evaluate", {
    expression,
    objectGroup,
    replMode: true,
  });
  const value = fetchValue(result);
  if (exceptionDetails) throw value;
  return value;
}

/** The inspector answers with a reference. A session within one thread carries out a call at once. */
function fetchValue(/** @type {import("node:inspector").Runtime.RemoteObject} */ remote) {
  const { objectId, value, unserializableValue } = remote;
  void session.post("Runtime.callFunctionOn", {
    objectId: global.objectId,
    functionDeclaration: RECEIVER,
    arguments: [{ objectId, value, unserializableValue }],
  });
  void session.post("Runtime.releaseObjectGroup", { objectGroup });
  const fetched = received;
  received = undefined;
  return fetched;
}
