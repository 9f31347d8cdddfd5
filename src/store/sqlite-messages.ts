/** What the server's thread and the SQLite thread say to each other. */
export interface Statement {
  sql: string;
  parameters: readonly unknown[];
}

export type Request = { read: Statement } | { write: Statement[] } | { close: true };

/** There is one for the opening of the database, then one for each request, in order. */
export type Reply = { rows: unknown[] } | { failure: { code: string; message: string } };

export interface WorkerSettings {
  path: string;
  migrations: string[];
}
