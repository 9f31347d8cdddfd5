/** A real S3 server, SeaweedFS, inside a mock network. Servers reach it through fronts that a test can take down. */
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { Agent } from "node:http";
import { connect, createServer, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { createServer as createTlsServer } from "node:tls";
import { promisify } from "node:util";
import { bodyOf, type S3Call, S3Client } from "../../src/blobs/s3-client.ts";
import { findProgram } from "../../src/lanes/programs.ts";
import type { Bucket } from "../../src/s3-bucket.ts";
import type { MockHost } from "../network/harness/mock-host.ts";
import type { HostOptions, Network } from "../network/harness/network.ts";
import { PATIENCE_MS, until } from "./deadlines.ts";
import { TEST_IMAGES } from "./server.ts";

export const BUCKET = "canary-bucket";
export const KEYS = { accessKeyId: "CANARYACCESSKEY", secretAccessKey: "canary/secret+key" };

const INSTALLED = join(dirname(TEST_IMAGES), "seaweedfs");

/** Installs it once for each machine. Resolves to nothing if there is no way to. */
export async function findWeed(): Promise<string | undefined> {
  const [weed, micromamba] = [findProgram("weed") ?? join(INSTALLED, "bin/weed"), findProgram("micromamba")];
  if (!existsSync(weed) && micromamba)
    await promisify(execFile)(micromamba, [
      "create",
      "-y",
      "-p",
      INSTALLED,
      "-c",
      "conda-forge",
      "seaweedfs",
    ]);
  return existsSync(weed) ? weed : undefined;
}

export interface Front {
  host: MockHost;
  endpoint: string;
  /** While it is down, every connection is dropped. */
  setDown(isDown: boolean): void;
}

export class S3Server {
  readonly #network: Network;
  readonly #port: number;
  readonly #client: S3Client;

  private constructor(network: Network, port: number) {
    this.#network = network;
    this.#port = port;
    this.#client = new S3Client(this.bucketAt(""), new Agent());
  }

  /** It ends with the network. */
  static async start(network: Network, weed: string): Promise<S3Server> {
    const folder = join(network.folder, "s3");
    mkdirSync(folder);
    const credentials = [{ accessKey: KEYS.accessKeyId, secretKey: KEYS.secretAccessKey }];
    const identities = [{ name: "test", credentials, actions: ["Admin", "Read", "Write", "List"] }];
    writeFileSync(join(folder, "s3.json"), JSON.stringify({ identities }));
    const port = await network.internet.publishPort();
    const flags = {
      dir: folder,
      ip: "127.0.0.1",
      "master.telemetry": false,
      // A lone master would otherwise wait for an election.
      "master.peers": "none",
      "master.volumeSizeLimitMB": 256,
      "volume.max": 64,
      "volume.minFreeSpace": "64MiB",
      "filer.localSocket": join(folder, "filer.sock"),
      s3: true,
      "s3.port": port,
      "s3.port.grpc": 18_333,
      "s3.config": join(folder, "s3.json"),
      "s3.localSocket": join(folder, "s3.sock"),
    };
    // It leaves sockets in /tmp, so the namespace gets its own.
    network.internet.run("mount -t tmpfs tmpfs /tmp");
    const args = Object.entries(flags).map(([name, value]) => `-${name}=${value}`);
    await network.internet.startDaemon([weed, "server", ...args], "");
    const server = new S3Server(network, port);
    const succeeds = (call: S3Call) => server.#call(call).then(Boolean, () => false);
    await until("a bucket", () => succeeds({ method: "PUT" }), 2 * PATIENCE_MS);
    await until("a first object", () => succeeds({ method: "PUT", key: "first", body: Buffer.of(1) }));
    return server;
  }

  /** As this process reaches it. */
  bucketAt(prefix: string): Bucket {
    return { ...KEYS, name: BUCKET, prefix, region: "us-east-1", endpoint: `http://127.0.0.1:${this.#port}` };
  }

  newPrefix(): string {
    return `${randomUUID().slice(0, 8)}/`;
  }

  async front(scheme: "http" | "https" = "https", options: HostOptions = {}): Promise<Front> {
    const host = this.#network.host(options);
    let isDown = false;
    const relay = (client: Socket): void => {
      if (isDown) return void client.destroy();
      const upstream = connect({ host: "127.0.0.1", port: this.#port, noDelay: true });
      client.on("error", () => {}).on("close", () => upstream.destroy());
      upstream.on("error", () => client.destroy());
      client.setNoDelay().pipe(upstream).pipe(client);
    };
    if (scheme === "http") await host.listen(80, createServer(relay));
    else await host.listen(443, createTlsServer(host.identity, relay));
    return {
      host,
      endpoint: `${scheme}://${host.name}`,
      setDown(wanted) {
        isDown = wanted;
        for (const socket of host.connections) socket.destroy();
      },
    };
  }

  async put(key: string, content: string | Buffer): Promise<void> {
    await this.#call({ method: "PUT", key, body: Buffer.from(content) });
  }

  get(key: string): Promise<Buffer> {
    return this.#call({ method: "GET", key });
  }

  async text(key: string): Promise<string> {
    return String(await this.get(key));
  }

  /** The keys of objects, not of folders, without the prefix. */
  async keys(prefix: string): Promise<string[]> {
    const xml = String(await this.#call({ method: "GET", query: { "list-type": "2", prefix } }));
    const keys = Array.from(xml.matchAll(/<Key>([^<]*[^/<])<\/Key>/g), ([, key]) =>
      key!.slice(prefix.length),
    );
    return keys.toSorted();
  }

  async #call(call: S3Call): Promise<Buffer> {
    return bodyOf(await this.#client.send(call), Infinity);
  }
}
