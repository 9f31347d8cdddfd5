/** Ways to use the network from inside a sandbox. */
import type { Sandbox } from "e2b";
import { build } from "esbuild";
import { expect } from "vitest";
import { CHECKOUT } from "../../support/server.ts";
import { attempt, background, python, resultOf, sh } from "../../support/shell.ts";

export { ALL_TRAFFIC, only } from "./rules.ts";

/** `status` is 0 if no answer came. `isRefused` means a 403 from the gate itself. */
export async function curl(sandbox: Sandbox, args: string) {
  const report = String.raw`\n%{response_code} %header{glovebox-refused}`;
  const { exitCode, stdout, stderr } = await attempt(sandbox, `curl -gsS -w '${report}' ${args}`);
  const end = stdout.lastIndexOf("\n");
  const [status, refusal] = stdout.slice(end + 1).split(" ");
  const isRefused = status === "403" && refusal !== "";
  return { exitCode, stderr, body: stdout.slice(0, end), status: Number(status), isRefused };
}

/** For each URL: "reached" for a 200, "refused" for the gate's 403 or a connection that it ended, else the error. */
export async function outcomes(sandbox: Sandbox, ...urls: string[]): Promise<string[]> {
  const ENDED_BY_PEER = [35, 52, 55, 56];
  const results = [];
  for (const url of urls) {
    const { exitCode, stderr, status, body, isRefused } = await curl(sandbox, url);
    const isRefusedTls = url.includes("https://") && ENDED_BY_PEER.includes(exitCode);
    results.push(
      status === 200 ? "reached" : isRefused || isRefusedTls ? "refused" : `${status} ${stderr}${body}`,
    );
  }
  return results;
}

/** Sends some text over plain TCP, ends its own side, and gives all that came back before the end or a reset. */
export function exchange(sandbox: Sandbox, host: string, port: number, text = "ping"): Promise<string> {
  const program = `
import contextlib, socket, sys
link = socket.create_connection((${JSON.stringify(host)}, ${port}))
with contextlib.suppress(OSError):
    link.sendall(${JSON.stringify(text)}.encode())
    link.shutdown(socket.SHUT_WR)
with contextlib.suppress(ConnectionError):
    while chunk := link.recv(65536): sys.stdout.buffer.write(chunk)`;
  return sh(sandbox, python(program));
}

/** A connection that stays open. `target` is in socat's words, such as `TCP:a.test:80`. */
export async function dial(sandbox: Sandbox, target: string) {
  const command = await background(sandbox, `socat -t 0.1 - ${target}`, { stdin: true });
  const send = (text: string) => sandbox.commands.sendStdin(command.pid, text);
  return {
    send,
    /** Resolves once either side has ended it. */
    closed: () => resultOf(command.wait()),
    hangUp: () => sandbox.commands.closeStdin(command.pid),
    received: () => command.stdout,
    /** Sends a request, and waits until what arrives after it holds `answer`. */
    async ask(request: string, answer = request): Promise<void> {
      const before = command.stdout.length;
      await send(request);
      await expect.poll(() => command.stdout.slice(before)).toContain(answer);
    },
  };
}

export function httpGet(host: string, target = "/"): string {
  return `GET ${target} HTTP/1.1\r\nHost: ${host}\r\n\r\n`;
}

/** The addresses that the sandbox's C library finds for a name. */
export async function lookUp(sandbox: Sandbox, name: string): Promise<string[]> {
  const program = `
import contextlib, socket
with contextlib.suppress(socket.gaierror):
    print(*sorted({found[4][0] for found in socket.getaddrinfo(${JSON.stringify(name)}, 80)}))`;
  return (await sh(sandbox, python(program))).split(" ").filter(Boolean);
}

/** Runs an ES module with the sandbox's Node, and gives what it printed. It may import this checkout's packages. */
export async function node(sandbox: Sandbox, program: string): Promise<string> {
  const { outputFiles } = await build({
    stdin: { contents: program, resolveDir: CHECKOUT },
    banner: { js: 'const require = (await import("node:module")).createRequire(import.meta.url);' },
    bundle: true,
    write: false,
    format: "esm",
    platform: "node",
  });
  await sandbox.files.write("/tmp/program.mjs", outputFiles[0]!.text);
  return sh(sandbox, "node /tmp/program.mjs");
}
