/** The envd protocol at the level of the wire: Connect with JSON, and the plain HTTP routes. */
import { type Reply, request, send, type SendOptions } from "./http.ts";

const END_OF_STREAM = 2;

export function frame(message: unknown): Buffer {
  const payload = Buffer.from(JSON.stringify(message));
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(payload.length, 1);
  return Buffer.concat([prefix, payload]);
}

/** Yields each message, and the closing frame as `{ trailer }`. It reads only as fast as it is asked to. */
async function* messagesOf(response: Response): AsyncGenerator<any, void> {
  let pending = Buffer.alloc(0);
  for await (const chunk of response.body!) {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 5 && pending.length >= 5 + pending.readUInt32BE(1)) {
      const end = 5 + pending.readUInt32BE(1);
      const message = JSON.parse(pending.toString("utf8", 5, end));
      yield pending[0] === END_OF_STREAM ? { trailer: message } : message;
      pending = pending.subarray(end);
    }
  }
}

/** Reads messages to the end of the stream, or until those read so far are `enough`. The stream stays open. */
export async function take(stream: AsyncIterator<any>, enough = (_messages: any[]) => false): Promise<any[]> {
  const messages: any[] = [];
  while (!enough(messages)) {
    const { done, value } = await stream.next();
    if (done) break;
    messages.push(value);
  }
  return messages;
}

export function chunksOf(messages: any[], channel = "stdout"): Buffer[] {
  return messages.flatMap(({ event }) =>
    event?.data?.[channel] ? [Buffer.from(event.data[channel], "base64")] : [],
  );
}

export function textOf(messages: any[], channel = "stdout"): string {
  return Buffer.concat(chunksOf(messages, channel)).toString();
}

export function endOf(messages: any[]) {
  return messages.find(({ event }) => event?.end)?.event.end;
}

export class Envd {
  readonly #url: string;
  readonly #headers: Record<string, string>;

  constructor(url: string, sandboxId: string, accessToken: string) {
    this.#url = url;
    this.#headers = {
      "E2b-Sandbox-Id": sandboxId,
      "E2b-Sandbox-Port": "49983",
      "X-Access-Token": accessToken,
    };
  }

  http(method: string, path: string, { headers, ...options }: SendOptions = {}): Promise<Reply> {
    return send(method, this.#url + path, { ...options, headers: { ...this.#headers, ...headers } });
  }

  /** A unary call, such as `process.Process/List`. */
  call(method: string, json: unknown = {}, headers: SendOptions["headers"] = {}): Promise<Reply> {
    return this.http("POST", `/${method}`, { json, headers });
  }

  /** A streaming call. Pass a `body` to send something other than one framed message. */
  async stream(method: string, message: unknown, { headers, ...options }: SendOptions = {}) {
    const response = await request("POST", `${this.#url}/${method}`, {
      body: frame(message),
      ...options,
      headers: { ...this.#headers, "Content-Type": "application/connect+json", ...headers },
    });
    if (!response.ok) throw new Error(`${method} gave ${response.status}: ${await response.text()}`);
    return messagesOf(response);
  }

  /** Starts a shell command, and reads as far as its pid. `fields` go beside `process` in the request. */
  async start(command: string, fields: object = {}, options: SendOptions = {}) {
    const process = { cmd: "/bin/bash", args: ["-c", command] };
    const stream = await this.stream("process.Process/Start", { process, ...fields }, options);
    const { value } = await stream.next();
    if (!value?.event?.start) throw new Error(`Start began with ${JSON.stringify(value)}.`);
    return { pid: value.event.start.pid as number, stream };
  }

  /** The raw entry that List has for a process. */
  async listed(pid: number) {
    const { body } = await this.call("process.Process/List");
    return body.processes?.find((entry: { pid: number }) => entry.pid === pid);
  }
}
