/** The database, as the rest of the server sees it. A query sees every write that was asked for before it. */
import type { Compilable, Insertable, Kysely } from "kysely";
import type { Tables } from "./tables.ts";

export interface Store {
  /** Builds queries. It cannot run them. */
  readonly sql: Kysely<Tables>;
  /** The same as `sql.insertInto(table).values(row)`, and several times cheaper. */
  insert<Table extends keyof Tables>(table: Table, row: Insertable<Tables[Table]>): Compilable;
  read<Row>(query: Compilable<Row>): Promise<Row[]>;
  /** All or nothing, and on disk when it resolves. Fails with `already_exists` if it breaks a unique index. */
  write(...statements: Compilable[]): Promise<void>;
  close(): Promise<void>;
}
