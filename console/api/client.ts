/** Calls the API as the session. */
import { Store } from "../store.ts";
import { farewell, session } from "./session.ts";

export { query, route } from "../../src/client/paths.ts";

export const isServerDown = new Store(false);

/** The status is 0 if no answer came. */
class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export interface Options extends Omit<RequestInit, "headers"> {
  headers?: Record<string, string>;
}

export function statusOf(error: unknown): number | undefined {
  return error instanceof ApiError ? error.status : undefined;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** With no credentials but those given. */
export async function fetchOk(path: string, options: Options): Promise<Response> {
  const response = await fetch(path, { ...options, cache: "no-store", credentials: "same-origin" }).catch(
    () => {
      options.signal?.throwIfAborted();
      throw new ApiError(0, "The server does not answer.");
    },
  );
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({}));
  // Glovebox's own refusals all have a message, so this is a proxy's.
  if (!message && response.status >= 502) throw new ApiError(0, "The server does not answer its proxy.");
  throw new ApiError(response.status, message ?? `The server answered ${response.status}.`);
}

export async function send(path: string, { headers, ...options }: Options = {}): Promise<Response> {
  const { token, role, teamID = "" } = session.get() ?? {};
  const credentials = {
    authorization: `Bearer ${token}`,
    ...(role === "operator" && { "glovebox-team": teamID }),
  };
  try {
    const response = await fetchOk(path, { ...options, headers: { ...credentials, ...headers } });
    isServerDown.set(false);
    return response;
  } catch (error) {
    const status = statusOf(error);
    if (status !== undefined) isServerDown.set(status === 0);
    // A sandbox also answers 401 for a user that it lacks.
    if (status === 401 && !headers?.["e2b-sandbox-id"] && session.get()?.token === token) {
      farewell.set(messageOf(error));
      session.set(undefined);
    }
    throw error;
  }
}

export async function get<T>(path: string, signal?: AbortSignal): Promise<T> {
  return (await send(path, { signal })).json();
}

/** Every page. */
export async function list<T>(path: string, signal?: AbortSignal): Promise<T[]> {
  const [items, url]: [T[], URL] = [[], new URL(path, location.origin)];
  for (;;) {
    const response = await send(url.pathname + url.search, { signal });
    items.push(...(await response.json()));
    const next = response.headers.get("x-next-token");
    if (!next) return items;
    url.searchParams.set("nextToken", next);
  }
}

/** Counts the changes that this page has made, after each of which every query is asked again. */
export const changes = new Store(0);

export function refresh(): void {
  changes.set(changes.get() + 1);
}

export async function change<T = void>(method: string, path: string, body: object = {}): Promise<T> {
  const response = await send(path, { method, body: method === "DELETE" ? null : JSON.stringify(body) });
  refresh();
  return response.status === 204 ? (undefined as T) : response.json();
}
