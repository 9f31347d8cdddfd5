/** Plain HTTP, for the requests that the JavaScript SDK cannot make. */

export interface SendOptions {
  /** A header that is set to `undefined` is left out, which removes a default. */
  headers?: Record<string, string | undefined>;
  json?: unknown;
  body?: RequestInit["body"];
  signal?: AbortSignal;
}

export interface Reply {
  status: number;
  headers: Headers;
  /** Parsed if the reply is JSON, and text otherwise. */
  body: any;
}

export function request(method: string, url: string, options: SendOptions = {}): Promise<Response> {
  const { json, signal } = options;
  const type = json === undefined ? undefined : "application/json";
  const headers = Object.entries({ "Content-Type": type, ...options.headers }).filter(
    (header): header is [string, string] => header[1] !== undefined,
  );
  const body = json === undefined ? options.body : JSON.stringify(json);
  return fetch(url, { method, headers, body, signal, duplex: "half" });
}

export async function send(method: string, url: string, options: SendOptions = {}): Promise<Reply> {
  const response = await request(method, url, options);
  const text = await response.text();
  const isJson = text !== "" && response.headers.get("Content-Type")?.startsWith("application/json");
  return { status: response.status, headers: response.headers, body: isJson ? JSON.parse(text) : text };
}
