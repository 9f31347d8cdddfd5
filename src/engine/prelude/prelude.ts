/** Runs inside each realm. It gives cells their globals, and its exports are what the engine calls. */
import { Buffer } from "buffer/index.js";
import type { Answer, Thrown } from "../messages.ts";
import { console, inspect, ownFrames, print, reportUncaught, show } from "./console.ts";
import { fetch } from "./fetch.ts";
import { call, deliver, errorOf } from "./host.ts";
import { MODULES, requireBuiltIn } from "./modules.ts";
import { AbortController, AbortSignal, timers } from "./timers.ts";
import { freeUnused, WebAssembly } from "./webassembly.ts";

export { forgetWaits } from "./timers.ts";
export { callBack } from "./webassembly.ts";

type Variables = Record<string, string | undefined>;

const MAX_REJECTIONS = 100;

const env: Variables = {};
const rejections = new Map<unknown, unknown>();
/** What the running cell's own variables have hidden. */
let hidden: Variables = {};
let seeds: Uint32Array | undefined;

/** The interpreter's own generator would repeat in every copy of this memory. This one is sfc32. */
Math.random = () => {
  const state = (seeds ??= new Uint32Array(call<Uint8Array>("random").buffer));
  const next = (): number => {
    const sum = (state[0]! + state[1]! + state[3]!++) >>> 0;
    state[0] = state[1]! ^ (state[1]! >>> 9);
    state[1] = state[2]! + (state[2]! << 3);
    state[2] = ((state[2]! << 21) | (state[2]! >>> 11)) + sum;
    return sum;
  };
  return ((next() >>> 11) * 2 ** 32 + next()) / 2 ** 53;
};

const streamTo = (isError: boolean): object => ({
  write: (data: string | Uint8Array) =>
    print(isError, typeof data === "string" ? data : Buffer.from(data).toString()),
});
const process = { env, cwd: () => "/home/user", stdout: streamTo(false), stderr: streamTo(true) };
MODULES.process = process;

Object.assign(globalThis, timers, {
  console,
  fetch,
  process,
  Buffer,
  WebAssembly,
  AbortController,
  AbortSignal,
});
Object.assign(globalThis, { require: requireBuiltIn });
Object.defineProperty(globalThis, "__gloveboxRequire", { value: requireBuiltIn });

export const builtIns = Object.fromEntries(
  Object.entries(MODULES).map(([name, all]) => [name, Object.keys(all)]),
);

export function begin(json: string): void {
  const [lasting, passing] = JSON.parse(json) as [Variables, Variables];
  finish();
  freeUnused();
  Object.assign(env, lasting);
  hidden = Object.fromEntries(Object.keys(passing).map((name) => [name, env[name]]));
  Object.assign(env, passing);
}

export function finish(): void {
  for (const [name, value] of Object.entries(hidden)) {
    if (value === undefined) delete env[name];
    else env[name] = value;
  }
  hidden = {};
  const reasons = [...rejections.values()];
  rejections.clear();
  reasons.forEach(reportUncaught);
}

function jsonOf(value: unknown): string | undefined {
  try {
    const isData = Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype);
    return isData ? JSON.stringify(value) : undefined;
  } catch {
    return undefined;
  }
}

export function follow(number: number, cell: Promise<{ value: unknown }>): void {
  void cell
    .then(({ value }) => value)
    .then((value) => call("succeed", number, value === undefined ? value : show(value), jsonOf(value)))
    .catch((thrown: unknown) => {
      if (thrown instanceof Error)
        call("fail", number, String(thrown.name), String(thrown.message), ownFrames(thrown));
      else call("fail", number, "Error", inspect(thrown), "");
    });
}

export function settle(id: number, answer: Answer): void {
  try {
    deliver(id, answer);
  } catch (error) {
    reportUncaught(error);
  }
}

export function noteRejection(promise: unknown, reason: unknown, isHandled: boolean): void {
  if (isHandled) rejections.delete(promise);
  else if (rejections.size < MAX_REJECTIONS) rejections.set(promise, reason);
}

export function raise(thrown: Thrown): never {
  throw errorOf(thrown);
}
