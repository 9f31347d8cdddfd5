/** What an operator can set when starting the server. */
export interface ServerOptions {
  host: string;
  /** Absent means the port that this data folder used last, else `DEFAULT_PORT`, else any free one. */
  port?: number;
  /** How many untouched `base` sandboxes wait for a caller. 0 turns the pool off. */
  pool: number;
  /** The sandboxes' memory limits may add up to this many times the memory that the host gives them. */
  overcommit: number;
  /** The name or path of crun or runc. Absent means the first of them on the PATH. */
  runtime?: string;
}

export const DEFAULT_PORT = 4280;

export const DEFAULT_OPTIONS: ServerOptions = { host: "127.0.0.1", pool: 8, overcommit: 32 };
