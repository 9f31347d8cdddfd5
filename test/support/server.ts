/** A real server process, with a data folder of its own and the images that `npm test` prepared. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, closeSync, existsSync, mkdirSync, mkdtempSync, openSync } from "node:fs";
import { readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { type Connection, readConnection } from "../../src/connection.ts";
import { type Home, locateHome } from "../../src/home.ts";
import { PATIENCE_MS, scaled, until } from "./deadlines.ts";
import { subfolders, tracesOf } from "./host.ts";
import { type Reply, send, type SendOptions } from "./http.ts";
import { handlingOf, LANE_UNDER_TEST, LANES } from "./lane.ts";

export const CHECKOUT = join(import.meta.dirname, "../..");
export const CLI = join(process.env.GLOVEBOX_TEST_BUILD ?? join(CHECKOUT, "dist"), "cli.js");
export const TEST_IMAGES = "/var/lib/glovebox-test/images";

export interface ServerSettings {
  /** The server's default. Absent means the lane under test, if there is one. */
  lane?: string;
  pool?: number;
  overcommit?: number;
  runtime?: string;
  /** Absent means `serve`. */
  command?: "api" | "host";
  /** More flags for it. */
  flags?: string[];
  /** Absent means an empty one. */
  home?: Home;
  /** Another build's entry. */
  cli?: string;
  /** A command, such as `nsenter`, that becomes the server without forking. */
  wrapper?: string[];
  /** Added to the server's environment. */
  env?: Record<string, string>;
  /** Otherwise it may get the certificate authority of a server that is gone. */
  makesAuthority?: boolean;
}

/** Making one is a sixth of a first start. No two servers hold the same one at once, and the benchmark reuses none. */
const spareAuthorities: Buffer[] = [];

/** Makes an empty data folder. It is under /var/tmp because /tmp is often held in memory. */
export function makeHome(): Home {
  if (!existsSync(TEST_IMAGES)) throw new Error(`${TEST_IMAGES} is missing. "npm test" prepares it.`);
  const home = locateHome(mkdtempSync("/var/tmp/glovebox-test-"));
  symlinkSync(TEST_IMAGES, home.images);
  return home;
}

export class TestServer {
  readonly home: Home;
  readonly #settings: ServerSettings;
  #process!: ChildProcess;
  #connection?: Connection;
  #authority?: Buffer;

  private constructor(settings: ServerSettings) {
    this.home = settings.home ?? makeHome();
    this.#settings = settings;
    appendFileSync(this.home.log, "");
  }

  static async start(settings: ServerSettings = {}): Promise<TestServer> {
    const server = new TestServer(settings);
    const authorityFile = join(server.home.store, "authority.json");
    const spare =
      process.env.VITEST && !settings.makesAuthority && !settings.command
        ? spareAuthorities.pop()
        : undefined;
    try {
      if (spare) {
        mkdirSync(server.home.store, { mode: 0o700 });
        writeFileSync(authorityFile, spare, { mode: 0o600 });
      }
      await server.#launch(["--port", "0"]);
      if (!settings.command) server.#authority = readFileSync(authorityFile);
      return server;
    } catch (error) {
      await server.crash();
      rmSync(server.home.root, { recursive: true, force: true });
      if (spare) spareAuthorities.push(spare);
      throw error;
    }
  }

  /** For one that runs elsewhere. Only its API can be used. */
  static at(connection: Connection): TestServer {
    const server = new TestServer({});
    server.#connection = connection;
    return server;
  }

  get connection(): Connection {
    return this.#connection!;
  }

  get url(): string {
    return this.connection.url;
  }

  get pid(): number {
    return this.connection.pid;
  }

  get running(): boolean {
    return !this.#process || (this.#process.exitCode === null && this.#process.signalCode === null);
  }

  /** Options that point any SDK call at this server. Retries are off, since they would hide failures. */
  get sdk() {
    const { url, domain, apiKey } = this.connection;
    return { apiUrl: url, sandboxUrl: url, domain, apiKey, retries: 0, requestTimeoutMs: scaled(60_000) };
  }

  /** The same, as the variables that a user exports. */
  get env() {
    const { url, domain, apiKey } = this.connection;
    return {
      E2B_API_URL: url,
      E2B_SANDBOX_URL: url,
      E2B_VOLUME_API_URL: url,
      E2B_DOMAIN: domain,
      E2B_API_KEY: apiKey,
    };
  }

  log(): string {
    return readFileSync(this.home.log, "utf8");
  }

  /** The ids of the sandboxes that have a folder, in any lane, the pools' included. */
  sandboxFolders(): string[] {
    return LANES.flatMap((lane) => subfolders(join(this.home.lanes, lane))).map((path) => basename(path));
  }

  /** Of a cluster's sandbox, only those in the kernel can be seen. */
  tracesOf(sandboxId: string) {
    return tracesOf(this.home.root, sandboxId);
  }

  /** A control-plane request with the first team's key. */
  api(method: string, path: string, { headers, ...options }: SendOptions = {}): Promise<Reply> {
    return send(method, this.url + path, {
      ...options,
      headers: { "X-API-Key": this.connection.apiKey, ...headers },
    });
  }

  /** The headers with which the operator acts for a team. */
  operatorOf(team = "default"): Record<string, string> {
    return { Authorization: `Bearer ${this.connection.controlToken}`, "Glovebox-Team": team };
  }

  control(method: string, path: string, json?: unknown): Promise<Reply> {
    const headers = { Authorization: `Bearer ${this.connection.controlToken}` };
    return send(method, `${this.url}/control${path}`, { json, headers });
  }

  async status() {
    return (await this.control("GET", "/status")).body;
  }

  async committedMiB(): Promise<number> {
    return (await this.api("GET", "/capabilities")).body.capacity.committedMemoryMB;
  }

  async poolFilled(): Promise<void> {
    await until("a full pool", async () => {
      const { pool } = await this.status();
      return pool.ready === pool.size;
    });
  }

  /** Makes a team and returns its API key. */
  async addTeam(name: string): Promise<string> {
    const { status, body } = await this.control("POST", "/teams", { name });
    if (status !== 201) throw new Error(`Making a team gave ${status}: ${JSON.stringify(body)}`);
    return body.apiKey;
  }

  /** Ends the server with SIGKILL. */
  async crash(): Promise<void> {
    if (!this.running) return;
    this.#process.kill("SIGKILL");
    await once(this.#process, "exit");
  }

  /** As Kubernetes and systemd stop it. */
  async terminate(): Promise<void> {
    this.#process.kill("SIGTERM");
    await until("the server to exit", () => !this.running, 3 * PATIENCE_MS);
  }

  async stop({ killSandboxes = false } = {}): Promise<void> {
    const { status } = await this.control("POST", "/stop", { killSandboxes });
    if (status !== 202) throw new Error(`Stopping the server gave ${status}.`);
    await until("the server to exit", () => !this.running, 3 * PATIENCE_MS);
  }

  /** Starts again after `crash` or `stop`, on the same data folder and so on the same port. */
  restart(changes: ServerSettings = {}): Promise<void> {
    return this.#launch([], { ...this.#settings, ...changes });
  }

  /** Removes the server, its sandboxes and its data folder, in whatever state a test left them. */
  async dispose(): Promise<void> {
    try {
      if (!this.running) await this.restart();
      await this.stop({ killSandboxes: true });
    } catch (error) {
      // A wedged server fails the run, but a fresh one can still clear up after it.
      await this.crash();
      await this.restart();
      await this.stop({ killSandboxes: true });
      throw error;
    } finally {
      await this.crash();
      rmSync(this.home.root, { recursive: true, force: true });
      if (this.#authority) spareAuthorities.push(this.#authority);
      this.#authority = undefined;
    }
  }

  async #launch(portFlags: string[], chosen = this.#settings): Promise<void> {
    const { lane = LANE_UNDER_TEST, overcommit, runtime, wrapper = [], env } = chosen;
    const handling = handlingOf(lane);
    const pool = Math.min(chosen.pool ?? 1, handling.maxPool);
    const flags = [...handling.flags, ...(chosen.flags ?? [])];
    const settings = Object.entries({ lane, pool, overcommit, runtime }).flatMap(([name, value]) =>
      value === undefined ? [] : [`--${name}`, String(value)],
    );
    const log = openSync(this.home.log, "a");
    const [program, ...args] = [...wrapper, process.execPath, chosen.cli ?? CLI, chosen.command ?? "serve"];
    // A name that is no template's must not send the server to Docker Hub.
    const offline = ["--default-registry", "none"];
    this.#process = spawn(program, [...args, ...portFlags, ...settings, ...offline, ...flags], {
      env: { ...process.env, ...env, GLOVEBOX_HOME: this.home.root },
      stdio: ["ignore", log, log],
    });
    closeSync(log);
    this.#connection = await until("the server to listen", () => {
      if (!this.running) throw new Error(`The server did not start:\n${this.log()}`);
      const connection = readConnection(this.home, 0);
      return connection?.pid === this.#process.pid ? connection : undefined;
    });
  }
}
