/** One sandbox's commands and files. The E2B SDK will not do: it decodes output as text and keeps it all. */
import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import type { Readable } from "node:stream";
import { ENVD_PORT } from "../e2b-constants.ts";
import { readPast } from "../read-past.ts";
import type { ApiClient } from "./api.ts";
import { decodeFrames, encodeFrame } from "./frames.ts";
import { call, RefusedError, type Request, send } from "./http.ts";
import { query, route } from "./paths.ts";

export interface TerminalSize {
  cols: number;
  rows: number;
}

export interface NewProcess {
  argv: string[];
  cwd?: string;
  env?: Record<string, string>;
  user?: string;
  /** Without it the process has pipes. */
  terminal?: TerminalSize;
  /** Whether it can be sent input (default: yes). */
  stdin?: boolean;
  timeoutMs?: number;
  /** Stops reading. The process goes on. */
  signal?: AbortSignal;
}

export interface ProcessEvent {
  start?: { pid: number };
  /** Base64. */
  data?: { stdout?: string; stderr?: string; pty?: string };
  end?: { exitCode?: number; signal?: number; error?: string };
}

export interface FileEntry {
  name: string;
  path: string;
  /** For a link, this and the mode are its target's. */
  type: "FILE_TYPE_FILE" | "FILE_TYPE_DIRECTORY" | "FILE_TYPE_SYMLINK" | "FILE_TYPE_UNSPECIFIED";
  mode: number;
  size: string;
  owner: string;
  modifiedTime: string;
  isSymlink?: boolean;
  /** Where it leads in the end. */
  symlinkTarget?: string;
}

export function isFolder(entry: FileEntry | undefined): boolean {
  return entry?.type === "FILE_TYPE_DIRECTORY";
}

/** What a create or a connect answers. */
export interface Opened {
  sandboxID: string;
  envdAccessToken: string;
  /** False if a name or an idempotency key led to a sandbox that was there. */
  created?: boolean;
}

export class SandboxClient {
  readonly api: ApiClient;
  readonly id: string;
  readonly opened: Opened;

  static async create(api: ApiClient, body: object): Promise<SandboxClient> {
    return new SandboxClient(api, await api.call("POST", "/v2/sandboxes", body));
  }

  /** Resumes it if it is paused, and leaves it at least `timeout` seconds. */
  static async connect(api: ApiClient, idOrName: string, timeout?: number): Promise<SandboxClient> {
    return new SandboxClient(
      api,
      await api.call("POST", route`/v2/sandboxes/${idOrName}/connect`, { timeout }),
    );
  }

  constructor(api: ApiClient, opened: Opened) {
    this.api = api;
    this.id = opened.sandboxID;
    this.opened = opened;
  }

  async setTimeout(seconds: number): Promise<void> {
    await this.api.call("POST", `/sandboxes/${this.id}/timeout`, { timeout: seconds });
  }

  async kill(): Promise<void> {
    await this.api.call("DELETE", `/sandboxes/${this.id}`);
  }

  /** The server sends no more than is read, so a slow reader slows the command. */
  async *start(wanted: NewProcess): AsyncGenerator<ProcessEvent> {
    const { argv, cwd, env, user, terminal, stdin = true, timeoutMs, signal } = wanted;
    const [cmd, ...args] = argv;
    const response = await this.send("/process.Process/Start", {
      method: "POST",
      headers: {
        ...asUser(user),
        // The server takes exactly a minute for the SDKs' default, and then spares the command's children.
        ...(timeoutMs && { "connect-timeout-ms": timeoutMs + 1 }),
        "content-type": "application/connect+json",
        "glovebox-raw-output": "true",
      },
      body: encodeFrame({
        process: { cmd, args, cwd, envs: env },
        pty: terminal && { size: terminal },
        stdin,
      }),
      signal,
    });
    for await (const { isLast, json } of decodeFrames(response)) {
      const message = JSON.parse(json) as { event?: ProcessEvent; error?: { code: string; message: string } };
      if (isLast && message.error) throw new RefusedError(message.error);
      if (message.event) yield message.event;
    }
  }

  /** Resolves when the process has taken the bytes. */
  async sendInput(pid: number, to: "stdin" | "pty", bytes: Buffer): Promise<void> {
    await this.call("process.Process/SendInput", {
      process: { pid },
      input: { [to]: bytes.toString("base64") },
    });
  }

  async closeStdin(pid: number): Promise<void> {
    await this.call("process.Process/CloseStdin", { process: { pid } });
  }

  async resize(pid: number, size: TerminalSize): Promise<void> {
    await this.call("process.Process/Update", { process: { pid }, pty: { size } });
  }

  /** With all that it has started. */
  async killProcess(pid: number): Promise<void> {
    await this.call("process.Process/SendSignal", { process: { pid }, signal: "SIGNAL_SIGKILL" });
  }

  async stat(path: string, user?: string): Promise<FileEntry> {
    return (await this.call<{ entry: FileEntry }>("filesystem.Filesystem/Stat", { path }, user)).entry;
  }

  /** What is directly in a folder. */
  async list(path: string, user?: string): Promise<FileEntry[]> {
    return (await this.call<{ entries: FileEntry[] }>("filesystem.Filesystem/ListDir", { path }, user))
      .entries;
  }

  download(path: string, user?: string): Promise<IncomingMessage> {
    return this.send(`/files${query({ path, username: user })}`, { method: "GET", headers: {} });
  }

  /** As text, and no more than `maxBytes` of it. */
  async readStart(path: string, maxBytes: number, user?: string): Promise<string> {
    return (await readPast(await this.download(path, user), maxBytes - 1)).toString("utf8", 0, maxBytes);
  }

  async upload(path: string, body: Buffer | Readable, user?: string): Promise<void> {
    const headers = { "content-type": "application/octet-stream" };
    (await this.send(`/files${query({ path, username: user })}`, { method: "POST", headers, body })).resume();
  }

  /** One of the calls that are not streams, such as `filesystem.Filesystem/Stat`. */
  call<T>(method: string, body: object, user?: string): Promise<T> {
    const headers = { ...this.#headers(), ...asUser(user) };
    return call(`${this.api.url}/${method}`, { method: "POST", headers }, body);
  }

  /** A header can name another port than the agent's. */
  send(path: string, request: Request): Promise<IncomingMessage> {
    return send(this.api.url + path, { ...request, headers: { ...this.#headers(), ...request.headers } });
  }

  #headers(): OutgoingHttpHeaders {
    return {
      "e2b-sandbox-id": this.id,
      "e2b-sandbox-port": ENVD_PORT,
      "x-access-token": this.opened.envdAccessToken,
      "connect-protocol-version": 1,
    };
  }
}

function asUser(user: string | undefined): OutgoingHttpHeaders {
  return user ? { authorization: `Basic ${Buffer.from(`${user}:`).toString("base64")}` } : {};
}
