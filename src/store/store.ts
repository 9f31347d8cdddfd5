/** The database, as the rest of the server sees it. A query sees every write that was asked for before it. */
import type { Compilable, Insertable, Kysely, RawBuilder } from "kysely";
import type { Tables } from "./tables.ts";

export interface Statement {
  sql: string;
  parameters: readonly unknown[];
}

export interface Store {
  /** Builds queries. It cannot run them. */
  readonly sql: Kysely<Tables>;
  /** Picks the rows that are this machine's, in a table where a cluster's hosts each have their own. */
  readonly own: RawBuilder<boolean>;
  /** The same as `sql.insertInto(table).values(row)`, and several times cheaper. */
  insert<Table extends keyof Tables>(table: Table, row: Insertable<Tables[Table]>): Compilable;
  /** Inserts the row, or gives its values to the one that has its primary key. */
  put<Table extends keyof Tables>(table: Table, row: Insertable<Tables[Table]>): Compilable;
  /** Adds to the columns of the row that has this primary key, and makes that row if there is none. */
  add<Table extends keyof Tables>(
    table: Table,
    key: Partial<Tables[Table]>,
    amounts: Partial<Tables[Table]>,
  ): Compilable;
  /** The whole number that the JSON object in this column has under this key, which no nested object may have too. */
  countIn(column: string, key: string): RawBuilder<number | null>;
  /** A table of `key` and `value`. */
  entriesOf(object: Record<string, string>): RawBuilder<unknown>;
  /** `column = value`. If the query is ordered by this column first, it walks an index that begins with it. */
  leading(column: string, value: string): RawBuilder<boolean>;
  /** The column, for a condition whose index is not to be walked instead. */
  unindexed(column: string): RawBuilder<string>;
  /** `waits` is for work that cannot be left half done: it waits for the database as a write does. */
  read<Row>(query: Compilable<Row>, how?: { waits: boolean }): Promise<Row[]>;
  /** For a query that may take long. It holds up no `read` or `write`. */
  scan<Row>(query: Compilable<Row>): Promise<Row[]>;
  /** All or nothing, and on disk when it resolves. Fails with `already_exists` if it breaks a unique index. */
  write(...statements: Compilable[]): Promise<void>;
  /** Resolves once the database's files have no trace of the teams' keys that were deleted before. */
  scrub(): Promise<void>;
  /** While it is not, reads fail with `database_unavailable`, and writes wait for it. */
  isReachable(): boolean;
  /** From then on writes fail too. */
  stopWaiting(): void;
  close(): Promise<void>;
}
