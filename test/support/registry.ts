/**
 * Debian's docker-registry on loopback.
 *
 *     const registry = await TestRegistry.start();
 *     const server = await TestServer.start({ flags: registry.flags });
 *     const image = await imageOf([busyboxEntries(), { "etc/motd": "hi" }], { config: { Env: ["A=1"] } });
 *     await Sandbox.create(await registry.push("tools:1", image), server.sdk);
 */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "./deadlines.ts";
import { send } from "./http.ts";
import type { Blob, TestImage } from "./registry-images.ts";

export * from "./registry-images.ts";

/** What a registry that was started with `needsLogin` takes. */
export const LOGIN = { username: "ada", password: "open:sesame" };
const HTPASSWD = "ada:$2b$04$E43yEAocSr9X2xtQkZO6LuOnHgSw8IrP8zf7qb/SiICEKM8mXMYb.";

export class TestRegistry {
  readonly #folder = mkdtempSync("/var/tmp/glovebox-registry-");
  readonly #pushed = new Set<string>();
  readonly #process: ChildProcess;
  #host = "";

  private constructor(needsLogin: boolean) {
    const [config, htpasswd] = [join(this.#folder, "config.yml"), join(this.#folder, "htpasswd")];
    writeFileSync(htpasswd, HTPASSWD);
    writeFileSync(
      config,
      JSON.stringify({
        version: 0.1,
        log: { level: "info", accesslog: { disabled: true } },
        storage: { inmemory: {}, maintenance: { uploadpurging: { enabled: false } } },
        http: { addr: "127.0.0.1:0", secret: "test" },
        auth: needsLogin ? { htpasswd: { realm: "test", path: htpasswd } } : undefined,
      }),
    );
    this.#process = spawn("setpriv", ["--pdeathsig", "KILL", "--", "docker-registry", "serve", config], {
      stdio: ["ignore", "ignore", "pipe"],
    });
  }

  static async start({ needsLogin = false } = {}): Promise<TestRegistry> {
    const registry = new TestRegistry(needsLogin);
    let log = "";
    registry.#process.stderr!.on("data", (bytes: Buffer) => (log += registry.#host ? "" : bytes.toString()));
    try {
      registry.#host = await until("docker-registry to listen", () => {
        if (registry.#process.exitCode !== null) throw new Error(`docker-registry did not start:\n${log}`);
        return /listening on ([\d.:]+)"/.exec(log)?.[1];
      });
      return registry;
    } catch (error) {
      await registry.stop();
      throw error;
    }
  }

  /** As in `127.0.0.1:5000`. */
  get host(): string {
    return this.#host;
  }

  get url(): string {
    return `http://${this.#host}`;
  }

  /** With these a server may pull from it. */
  get flags(): string[] {
    return ["--registry", this.url];
  }

  /** `name` has a tag. Resolves to the whole reference. */
  async push(name: string, { manifest, config, layers }: TestImage): Promise<string> {
    const [repository] = name.split(":");
    for (const { digest, bytes } of [...layers, config]) {
      if (this.#pushed.has(`${repository}@${digest}`)) continue;
      const { headers } = await this.#send("POST", `${this.url}/v2/${repository}/blobs/uploads/`);
      await this.#send("PUT", `${headers.get("Location")}&digest=${digest}`, bytes);
      this.#pushed.add(`${repository}@${digest}`);
    }
    return this.pushManifest(name, manifest);
  }

  /** For an index, once its images have been pushed to the same repository. */
  async pushManifest(name: string, { bytes, mediaType }: Blob): Promise<string> {
    const [repository, tag = "latest"] = name.split(":");
    await this.#send("PUT", `${this.url}/v2/${repository}/manifests/${tag}`, bytes, mediaType);
    return `${this.#host}/${repository}:${tag}`;
  }

  async stop(): Promise<void> {
    if (this.#process.kill("SIGKILL")) await once(this.#process, "exit");
    rmSync(this.#folder, { recursive: true, force: true });
  }

  async #send(method: string, url: string, body?: Buffer, type = "application/octet-stream") {
    const authorization = `Basic ${btoa(`${LOGIN.username}:${LOGIN.password}`)}`;
    const reply = await send(method, url, { body, headers: { "Content-Type": type, authorization } });
    if (reply.status >= 300)
      throw new Error(`${method} ${url} gave ${reply.status}: ${JSON.stringify(reply.body)}`);
    return reply;
  }
}
