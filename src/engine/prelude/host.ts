/** The one way out of a realm. `scripts/bundle/engine.js` makes the prelude a function that is given it. */
import type { Answer, Thrown } from "../messages.ts";

declare const host: (name: string, ...args: unknown[]) => unknown;

/** Kept now, since a cell may declare any of these names for itself. */
export const { Headers, TextDecoder, TextEncoder, URL, URLSearchParams } = globalThis;

export class CompileError extends Error {}
export class LinkError extends Error {}
export class RuntimeError extends Error {}

const ERRORS = { TypeError, RangeError, SyntaxError, CompileError, LinkError, RuntimeError };
for (const [name, { prototype }] of Object.entries(ERRORS)) prototype.name = name;

const waiters = new Map<number, (answer: Answer) => void>();

export function call<T = void>(name: string, ...args: unknown[]): T {
  return host(name, ...args) as T;
}

export function errorOf({ name, message, code }: Thrown): Error {
  return Object.assign(new (ERRORS[name as keyof typeof ERRORS] ?? Error)(message), code && { code });
}

/** For a call whose answer comes later. Returns its id. */
export function wait(onAnswer: (answer: Answer) => void, name: string, ...args: unknown[]): number {
  const id = call<number>(name, ...args);
  waiters.set(id, onAnswer);
  return id;
}

export function cancel(id: number): void {
  if (waiters.delete(id)) call("cancel", id);
}

export function deliver(id: number, answer: Answer): void {
  const waiter = waiters.get(id);
  waiters.delete(id);
  waiter?.(answer);
}

export function forgetWaiters(): void {
  waiters.clear();
}

export function bytesOf(data: unknown): Uint8Array {
  if (typeof data === "string") return new TextEncoder().encode(data);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  throw new TypeError("The data must be a string, an ArrayBuffer or a view of one.");
}
