/** The sockets on which bucket volumes are served. Mounts hold a socket's folder, so that outlasts the server. */
import { once } from "node:events";
import { chmod, type FileHandle, mkdir, open, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import type { Logger } from "pino";
import type { RuleSet } from "../gate/charter.ts";
import type { Egress } from "../gate/endpoint.ts";
import type { Bucket } from "../s3-bucket.ts";
import { BucketProxy } from "./bucket-proxy.ts";

const SUFFIX = ".bucket";
const SOCKET_NAME = "s3.sock";
const CHECK_MS = 20_000;

interface Parts {
  /** A real path that only root can enter. */
  folder: string;
  egress: Egress;
  ruleSetsOf: (teamId: string) => RuleSet[];
  log: Logger;
}

interface Owned {
  id: string;
  teamId: string;
}

export class Buckets {
  readonly #parts: Parts;
  readonly #served = new Map<string, { teamId: string; proxy: BucketProxy; folders: FileHandle[] }>();

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** It is alone in its folder. */
  socketOf(id: string, isReadOnly: boolean): string {
    return join(this.#folderOf(id), isReadOnly ? "read" : "write", SOCKET_NAME);
  }

  countOf(teamId: string): number {
    return [...this.#served.values()].filter((served) => served.teamId === teamId).length;
  }

  async list(): Promise<string[]> {
    const names = await readdir(this.#parts.folder);
    return names.filter((name) => name.endsWith(SUFFIX)).map((name) => name.slice(0, -SUFFIX.length));
  }

  /** Fails, with words for the team, unless the bucket can be listed. */
  async check(volume: Owned, bucket: Bucket): Promise<void> {
    const proxy = this.#proxyFor(volume, bucket);
    await proxy.check(AbortSignal.timeout(CHECK_MS)).finally(() => proxy.close());
  }

  async serve(volume: Owned, bucket: Bucket): Promise<void> {
    const [proxy, folders] = [this.#proxyFor(volume, bucket), [] as FileHandle[]];
    this.#served.set(volume.id, { teamId: volume.teamId, proxy, folders });
    for (const isReadOnly of [true, false]) {
      const socket = this.socketOf(volume.id, isReadOnly);
      await mkdir(join(socket, ".."), { recursive: true });
      await rm(socket, { force: true });
      // A socket's address holds 107 bytes. The folder stays open, since closing the server removes that path.
      const folder = await open(join(socket, ".."));
      folders.push(folder);
      const server = proxy.makeServer(isReadOnly).listen(`/proc/self/fd/${folder.fd}/${SOCKET_NAME}`);
      await once(server, "listening");
      server.on("error", (error) => this.#parts.log.error({ err: error }, "a bucket's socket failed"));
      // Each mount's daemon has a uid of its own.
      await Promise.all([folder.chmod(0o755), chmod(socket, 0o666)]);
    }
  }

  /** The bucket and its objects are not touched. */
  async remove(id: string): Promise<void> {
    await this.#stop(id);
    await rm(this.#folderOf(id), { recursive: true, force: true });
  }

  async close(): Promise<void> {
    await Promise.all(Array.from(this.#served.keys(), (id) => this.#stop(id)));
  }

  async #stop(id: string): Promise<void> {
    const { proxy, folders = [] } = this.#served.get(id) ?? {};
    this.#served.delete(id);
    proxy?.close();
    await Promise.all(folders.map((folder) => folder.close()));
  }

  #proxyFor({ id, teamId }: Owned, bucket: Bucket): BucketProxy {
    const { egress, ruleSetsOf, log } = this.#parts;
    return new BucketProxy(bucket, {
      egress,
      ruleSets: () => ruleSetsOf(teamId),
      onFailure: (reason) => log.warn({ volume: id, reason }, "a mounted bucket failed"),
    });
  }

  #folderOf(id: string): string {
    return join(this.#parts.folder, id + SUFFIX);
  }
}
