/** The Store of a single machine. */
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import {
  type Compilable,
  DummyDriver,
  Kysely,
  sql,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
} from "kysely";
import { type ErrorCode, GloveboxError, serverStopping } from "../errors.ts";
import { MIGRATIONS } from "./migrations.ts";
import type { Reply, Request, WorkerSettings } from "./sqlite-messages.ts";
import { compile, rowWriters } from "./statements.ts";
import type { Store } from "./store.ts";
import type { Tables } from "./tables.ts";

const SCRUB_RETRY_MS = 20;

const ERROR_CODES: Record<string, ErrorCode> = {
  SQLITE_CONSTRAINT_UNIQUE: "already_exists",
  SQLITE_CONSTRAINT_PRIMARYKEY: "already_exists",
  SQLITE_FULL: "sandbox_capacity_unavailable",
  misconfigured: "misconfigured",
};

type Ask = (request: Request) => Promise<unknown[]>;

/** Asking it to close ends the thread. */
async function startThread(workerFile: string, workerData: WorkerSettings): Promise<Ask> {
  // Nothing listens for the worker's errors: a server that has lost its database must not carry on.
  const worker = new Worker(workerFile, { workerData });
  const waiting: ((reply: Reply) => void)[] = [];
  worker.on("message", (reply: Reply) => waiting.shift()?.(reply));

  async function nextReply(): Promise<unknown[]> {
    const reply = await new Promise<Reply>((resolve) => waiting.push(resolve));
    if ("rows" in reply) return reply.rows;
    const { code, message } = reply.failure;
    throw new GloveboxError(
      ERROR_CODES[code] ?? "internal",
      code === "misconfigured" ? message : `The database failed: ${message}.`,
    );
  }

  await nextReply().catch(async (error: unknown) => {
    await worker.terminate();
    throw error;
  });
  return (request) => {
    worker.postMessage(request);
    return "close" in request ? nextReply().finally(() => worker.terminate()) : nextReply();
  };
}

/** `workerFile` is the built `sqlite-worker.ts`. */
export async function openSqlite(path: string, workerFile: string, migrations = MIGRATIONS): Promise<Store> {
  const ask = await startThread(workerFile, { path, migrations });
  let scanner: Promise<Ask> | undefined;
  let lastWrite: Promise<unknown> = Promise.resolve();
  let isClosed = false;
  const startScanner = (): Promise<Ask> =>
    startThread(workerFile, { path }).catch((error: unknown) => {
      scanner = undefined;
      throw error;
    });
  return {
    sql: new Kysely<Tables>({
      dialect: {
        createAdapter: () => new SqliteAdapter(),
        createDriver: () => new DummyDriver(),
        createIntrospector: (database) => new SqliteIntrospector(database),
        createQueryCompiler: () => new SqliteQueryCompiler(),
      },
    }),
    own: sql`1 = 1`,
    ...rowWriters(() => "?"),
    countIn: (column, key) => sql`(${sql.ref(column)} ->> ${sql.lit(key)})`,
    entriesOf: (object) => sql`json_each(${JSON.stringify(object)})`,
    leading: (column, value) => sql`${sql.ref(column)} = ${value}`,
    unindexed: (column) => sql`${sql.ref(column)} || ''`,
    read: <Row>(query: Compilable<Row>) => ask({ read: compile(query) }) as Promise<Row[]>,
    async scan<Row>(query: Compilable<Row>) {
      await lastWrite.catch(() => undefined);
      const askScanner = !isClosed && (await (scanner ??= startScanner()));
      if (!askScanner || isClosed) throw serverStopping();
      return askScanner({ read: compile(query) }) as Promise<Row[]>;
    },
    async write(...statements) {
      await (lastWrite = ask({ write: statements.map(compile) }));
    },
    async scrub() {
      while (((await ask({ scrub: true })) as [{ busy: number }])[0].busy) await sleep(SCRUB_RETRY_MS);
    },
    isReachable: () => true,
    stopWaiting() {},
    async close() {
      isClosed = true;
      await scanner?.then((askScanner) => askScanner({ close: true })).catch(() => undefined);
      await ask({ close: true });
    },
  };
}
