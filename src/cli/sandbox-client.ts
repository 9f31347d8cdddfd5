/** The calls of E2B's protocol that `run` needs. The SDK will not do: it decodes output as text and keeps it all. */
import type { OutgoingHttpHeaders } from "node:http";
import type { Connection } from "../connection.ts";
import { call, RefusedError, send } from "./http.ts";

const FRAME_HEADER_BYTES = 5;
const LAST_FRAME_FLAG = 2;
const AGENT_PORT = 49983;

export interface ProcessEvent {
  start?: { pid: number };
  /** Base64. */
  data?: { stdout?: string; stderr?: string };
  end?: { exitCode?: number; signal?: number };
}

export class SandboxClient {
  readonly #connection: Connection;
  readonly #id: string;
  readonly #processHeaders: OutgoingHttpHeaders;

  static async create(connection: Connection, body: object): Promise<SandboxClient> {
    const created = await call<{ sandboxID: string; envdAccessToken: string }>(
      `${connection.url}/v2/sandboxes`,
      { method: "POST", headers: { "x-api-key": connection.apiKey } },
      body,
    );
    return new SandboxClient(connection, created.sandboxID, created.envdAccessToken);
  }

  private constructor(connection: Connection, id: string, accessToken: string) {
    this.#connection = connection;
    this.#id = id;
    this.#processHeaders = {
      "e2b-sandbox-id": id,
      "e2b-sandbox-port": AGENT_PORT,
      "x-access-token": accessToken,
      "connect-protocol-version": 1,
    };
  }

  async setTimeout(seconds: number): Promise<void> {
    await this.#manage("POST", "/timeout", { timeout: seconds });
  }

  async kill(): Promise<void> {
    await this.#manage("DELETE", "");
  }

  /** The server sends no more than is read, so a slow reader slows the command. */
  async *start(
    process: { cmd?: string; args: string[]; cwd?: string },
    user?: string,
  ): AsyncGenerator<ProcessEvent> {
    const response = await send(`${this.#connection.url}/process.Process/Start`, {
      method: "POST",
      headers: {
        ...this.#processHeaders,
        ...(user && { authorization: `Basic ${Buffer.from(`${user}:`).toString("base64")}` }),
        "content-type": "application/connect+json",
        "glovebox-raw-output": "true",
      },
      body: encodeFrame({ process, stdin: true }),
    });
    for await (const { flag, json } of decodeFrames(response)) {
      const message = JSON.parse(json) as { event?: ProcessEvent; error?: { code: string; message: string } };
      if (flag === LAST_FRAME_FLAG && message.error) throw new RefusedError(message.error);
      if (message.event) yield message.event;
    }
  }

  /** Resolves when the process has taken the bytes. */
  async sendInput(pid: number, bytes: Buffer): Promise<void> {
    await this.#process("SendInput", { process: { pid }, input: { stdin: bytes.toString("base64") } });
  }

  async closeStdin(pid: number): Promise<void> {
    await this.#process("CloseStdin", { process: { pid } });
  }

  #manage(method: "POST" | "DELETE", route: string, body?: object): Promise<unknown> {
    const { url, apiKey } = this.#connection;
    return call(`${url}/sandboxes/${this.#id}${route}`, { method, headers: { "x-api-key": apiKey } }, body);
  }

  #process(method: string, body: object): Promise<unknown> {
    return call(
      `${this.#connection.url}/process.Process/${method}`,
      { method: "POST", headers: this.#processHeaders },
      body,
    );
  }
}

function encodeFrame(message: object): Buffer {
  const json = Buffer.from(JSON.stringify(message));
  const header = Buffer.alloc(FRAME_HEADER_BYTES);
  header.writeUInt32BE(json.length, 1);
  return Buffer.concat([header, json]);
}

async function* decodeFrames(source: AsyncIterable<Buffer>): AsyncGenerator<{ flag: number; json: string }> {
  let pending = Buffer.alloc(0);
  for await (const chunk of source) {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= FRAME_HEADER_BYTES) {
      const end = FRAME_HEADER_BYTES + pending.readUInt32BE(1);
      if (pending.length < end) break;
      yield { flag: pending.readUInt8(0), json: pending.toString("utf8", FRAME_HEADER_BYTES, end) };
      pending = pending.subarray(end);
    }
  }
}
