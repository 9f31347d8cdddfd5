/** Requests to the local server. `node:http` has no time limits of its own, ignores proxies and loads fast. */
import { type IncomingMessage, type OutgoingHttpHeaders, request } from "node:http";
import { text } from "node:stream/consumers";
import { GloveboxError } from "../errors.ts";

export interface Request {
  method: "GET" | "POST" | "DELETE";
  headers: OutgoingHttpHeaders;
  body?: Buffer | string;
  signal?: AbortSignal;
}

/** The server's refusal, in its own words. */
export class RefusedError extends GloveboxError {
  /** A Connect code, or an HTTP status. */
  readonly reason: string | number;

  constructor({ code, message }: { code: string | number; message: string }) {
    super("internal", message);
    this.reason = code;
  }
}

export async function send(url: string, { body, ...options }: Request): Promise<IncomingMessage> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request(url, options, resolve).on("error", reject).end(body);
  });
  const status = response.statusCode ?? 0;
  if (status < 300) return response;
  const answer = await text(response);
  const isJson = response.headers["content-type"]?.includes("json");
  throw new RefusedError({
    code: status,
    message: `${url} answered with status ${status}.`,
    ...(isJson && JSON.parse(answer)),
  });
}

/** Sends JSON and reads JSON. An empty answer reads as `{}`. */
export async function call<T>(url: string, options: Omit<Request, "body">, body?: object): Promise<T> {
  const headers = { "content-type": "application/json", ...options.headers };
  const response = await send(url, { ...options, headers, body: body && JSON.stringify(body) });
  return JSON.parse((await text(response)) || "{}") as T;
}
