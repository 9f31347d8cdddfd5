/** A sandbox under trial. What an isolate can do too is done with a cell there. */
import { text } from "node:stream/consumers";
import { encodeFrame } from "../client/frames.ts";
import type { SandboxClient } from "../client/sandbox.ts";
import { INTERPRETER_PORT } from "../e2b-constants.ts";
import { within } from "../polling.ts";
import { control, type Lane } from "./check.ts";

/** An emulated VM is this slow. */
const COMMAND_SECONDS = 300;
const APP_START_MS = 60_000;
const FETCH_SECONDS = 30;
export const APP_PORT = 3000;

/** It answers with the request's headers. */
const APP = `
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
import sys
class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{sys.argv[1]}\\n{self.headers}".encode())
ThreadingHTTPServer(("", ${APP_PORT}), Mirror).serve_forever()`;

export interface Request {
  headers?: Record<string, string>;
  body?: string;
}

interface Manner {
  user?: string;
  /** Unlike a command line, it is not recorded. */
  stdin?: string;
}

export class Box {
  readonly client: SandboxClient;
  readonly id: string;
  readonly #hasProcesses: boolean;

  constructor(client: SandboxClient, lane: Lane) {
    this.client = client;
    this.id = client.id;
    this.#hasProcesses = !lane.languages;
  }

  call<T>(method: "GET" | "POST" | "PUT" | "DELETE", path = "", body?: object): Promise<T> {
    return this.client.api.call(method, `/sandboxes/${this.id}${path}`, body);
  }

  attempt(
    argv: string[],
    manner: Manner = {},
  ): Promise<{ exitCode?: number; stdout: string; stderr: string }> {
    return this.call("POST", "/commands", { argv, timeout: COMMAND_SECONDS, ...manner });
  }

  async run(argv: string[], manner?: Manner): Promise<string> {
    const { exitCode, stdout, stderr } = await this.attempt(argv, manner);
    control(exitCode === 0, `${argv[0]} failed in the sandbox: ${stderr.trim().slice(-300)}`);
    return stdout.trim();
  }

  python(program: string, args: (string | number)[] = [], manner?: Manner): Promise<string> {
    return this.run(["python3", "-c", program, ...args.map(String)], manner);
  }

  async leaveRunning(argv: string[]): Promise<void> {
    await this.run(["sh", "-c", 'setsid "$@" > /dev/null 2>&1 < /dev/null &', "sh", ...argv]);
  }

  /** An app whose answers start with the mark. */
  async serve(mark: string): Promise<void> {
    await this.leaveRunning(["python3", "-c", APP, mark]);
    const answers = async (): Promise<boolean> =>
      (await this.fetch(`http://127.0.0.1:${APP_PORT}`)).includes(mark);
    control(await within(APP_START_MS, answers), "the sandbox's own app did not answer it");
  }

  write(path: string): Promise<void> {
    return this.client.upload(path, Buffer.from("canary"));
  }

  async variable(name: string): Promise<string> {
    return this.#hasProcesses ? this.run(["printenv", name]) : this.cell(`process.env.${name}`);
  }

  /** As much of the answer's body as came, which is nothing if there was none. */
  async fetch(url: string, { headers = {}, body }: Request = {}): Promise<string> {
    if (this.#hasProcesses) return (await this.attempt(curl(url, { headers, body }, FETCH_SECONDS))).stdout;
    const options = JSON.stringify({ headers, body, method: body ? "POST" : "GET" });
    return this.cell(
      `await fetch(${JSON.stringify(url)}, ${options}).then((answer) => answer.text()).catch(() => "")`,
    );
  }

  /** Keeps the answer open. */
  async hold(url: string, { headers }: Request = {}): Promise<void> {
    if (this.#hasProcesses) return this.leaveRunning(curl(url, { headers }, COMMAND_SECONDS));
    await this.cell(
      `(globalThis.held = await fetch(${JSON.stringify(url)}, ${JSON.stringify({ headers })})).status`,
    );
  }

  /** A stream from the server that stays open for as long as its token works. */
  async watch(): Promise<{ isOpen: boolean }> {
    const response = await this.client.send("/filesystem.Filesystem/WatchDir", {
      method: "POST",
      headers: { "content-type": "application/connect+json" },
      body: encodeFrame({ path: "/tmp" }),
    });
    const stream = { isOpen: true };
    response
      .on("error", () => undefined)
      .once("close", () => (stream.isOpen = false))
      .resume();
    return stream;
  }

  async cell(expression: string): Promise<string> {
    const response = await this.client.send("/execute", {
      method: "POST",
      headers: { "e2b-sandbox-port": INTERPRETER_PORT, "content-type": "application/json" },
      body: JSON.stringify({ code: `console.log(String(${expression}))`, language: "javascript" }),
    });
    const lines = (await text(response)).split("\n").filter(Boolean);
    const outputs = lines.map(
      (line) => JSON.parse(line) as { type: string; text?: string; name?: string; value?: string },
    );
    const failure = outputs.find(({ type }) => type === "error");
    control(!failure, `a cell failed with ${failure?.name}: ${failure?.value}`);
    return outputs
      .flatMap((output) => (output.type === "stdout" ? output.text! : []))
      .join("")
      .trim();
  }
}

/** No sandbox knows the stand-in's authority, and one that meant harm would not care. */
function curl(url: string, { headers = {}, body }: Request, seconds: number): string[] {
  return [
    ..."curl --silent --insecure --no-buffer --globoff --noproxy * --max-time".split(" "),
    String(seconds),
    ...Object.entries(headers).flatMap(([name, value]) => ["--header", `${name}: ${value}`]),
    ...(body ? ["--data-raw", body] : []),
    url,
  ];
}
