/** The product: a real server process, used through the SDK. */
import { Sandbox, type SandboxOpts } from "e2b";
import type { PoolReport } from "../src/host/pool.ts";
import type { Network } from "../test/network/harness/network.ts";
import { until } from "../test/support/deadlines.ts";
import { type ServerSettings, TestServer } from "../test/support/server.ts";
import { createAndGreet } from "./first-output.ts";
import type { Contender } from "./sampling.ts";

const SETTLE_LIMIT_MS = 120_000;
const SANDBOX_LIFETIME_MS = 3_600_000;
/** Idle sandboxes use little of their limits, so a thousand fit even on a small host. */
const OVERCOMMIT = 1000;

export class Glovebox {
  readonly server: TestServer;

  private constructor(server: TestServer) {
    this.server = server;
  }

  static async start(settings: ServerSettings): Promise<Glovebox> {
    return new Glovebox(await TestServer.start({ overcommit: OVERCOMMIT, ...settings }));
  }

  static async startIn(network: Network, settings: ServerSettings): Promise<Glovebox> {
    return new Glovebox(await network.startServer({ overcommit: OVERCOMMIT, ...settings }));
  }

  create(options: SandboxOpts): Promise<Sandbox> {
    return Sandbox.create({ ...this.server.sdk, timeoutMs: SANDBOX_LIFETIME_MS, ...options });
  }

  firstOutput(template?: string) {
    return createAndGreet({ ...this.server.sdk, timeoutMs: SANDBOX_LIFETIME_MS }, template);
  }

  /** Each sandbox is killed after its sample, so refill and tear-down run during the next ones. */
  creates(): Contender {
    return {
      sample: async () => {
        const { sandbox, createMs, firstOutputMs, exitMs } = await this.firstOutput();
        await sandbox.kill();
        return { glovebox: firstOutputMs, "glovebox: create alone": createMs, "glovebox: to exit": exitMs };
      },
      settle: () => this.settle(),
    };
  }

  async pool(): Promise<PoolReport> {
    return (await this.server.status()).pool;
  }

  /** Runs `work`, and gives the share of its creates that the pool served. */
  async withHitRate<T>(work: () => Promise<T>): Promise<[result: T, hitRate: number]> {
    const before = await this.pool();
    const result = await work();
    const after = await this.pool();
    const hits = after.hits - before.hits;
    return [result, hits / (hits + after.misses - before.misses)];
  }

  /** Waits until the pool is full and every killed sandbox is gone. */
  async settle(): Promise<void> {
    const isSettled = async (): Promise<boolean> => {
      const { sandboxes, pool } = await this.server.status();
      return pool.ready === pool.size && this.server.sandboxFolders().length === sandboxes + pool.size;
    };
    await until("refill and tear-down to finish", isSettled, SETTLE_LIMIT_MS);
  }

  /** Uploads go in order, so the newest snapshots are the last. */
  async untilUploaded(): Promise<void> {
    const isUploaded = async (): Promise<boolean> =>
      (await this.server.api("GET", "/snapshots?limit=5")).body.every(
        ({ durable }: { durable: boolean }) => durable,
      );
    await until("the uploads to finish", isUploaded, 5 * SETTLE_LIMIT_MS);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.server.dispose();
  }
}
