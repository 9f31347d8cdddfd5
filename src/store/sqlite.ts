/** The Store of a single machine. */
import { Worker } from "node:worker_threads";
import {
  type Compilable,
  CompiledQuery,
  DummyDriver,
  Kysely,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
} from "kysely";
import { type ErrorCode, GloveboxError } from "../errors.ts";
import { MIGRATIONS } from "./migrations.ts";
import type { Reply, Request, Statement, WorkerSettings } from "./sqlite-messages.ts";
import type { Store } from "./store.ts";
import type { Tables } from "./tables.ts";

const ERROR_CODES: Record<string, ErrorCode> = {
  SQLITE_CONSTRAINT_UNIQUE: "already_exists",
  SQLITE_CONSTRAINT_PRIMARYKEY: "already_exists",
  SQLITE_FULL: "sandbox_capacity_unavailable",
  misconfigured: "misconfigured",
};

function compile(query: Compilable): Statement {
  const { sql, parameters } = query.compile();
  return { sql, parameters };
}

/** `workerFile` is the built `sqlite-worker.ts`. */
export async function openSqlite(path: string, workerFile: string, migrations = MIGRATIONS): Promise<Store> {
  // Nothing listens for the worker's errors: a server that has lost its database must not carry on.
  const worker = new Worker(workerFile, { workerData: { path, migrations } satisfies WorkerSettings });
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

  function ask(request: Request): Promise<unknown[]> {
    worker.postMessage(request);
    return nextReply();
  }

  await nextReply().catch(async (error: unknown) => {
    await worker.terminate();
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
    insert(table, row) {
      const columns = Object.keys(row);
      const text = `insert into ${table} (${columns.join(", ")}) values (${columns.map(() => "?").join(", ")})`;
      return { compile: () => CompiledQuery.raw(text, Object.values(row)) };
    },
    read: <Row>(query: Compilable<Row>) => ask({ read: compile(query) }) as Promise<Row[]>,
    async write(...statements) {
      await ask({ write: statements.map(compile) });
    },
    async close() {
      await ask({ close: true }).finally(() => worker.terminate());
    },
  };
}
