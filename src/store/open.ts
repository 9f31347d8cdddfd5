/**
 * Opens a data folder's database, wherever it is. Call with the folder's lock held.
 * A server removes whatever its database does not name, so a folder must never be given any database but its own.
 * `postgres.json` ties the two together, and writing `isMoved` there is the one step that moves the folder.
 */
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Logger } from "pino";
import { writeFileAtomically } from "../atomic-file.ts";
import { GloveboxError } from "../errors.ts";
import { copyRows } from "./copy.ts";
import type { Claim } from "./postgres/schema.ts";
import { openSqlite } from "./sqlite.ts";
import type { Store } from "./store.ts";

export const SQLITE_FILE = "glovebox.db";
export const TIE_FILE = "postgres.json";
export const MEMBERSHIP_FILE = "host.json";
const VERSION = 1;
/** Takes the place of SQLite's file. If there were none, a Glovebox that knows of no tie would make an empty one. */
const MOVED_NOTE = "This data folder's database is in Postgres. Keep this file and postgres.json.\n";

interface Tie {
  version: number;
  /** Postgres has the same. */
  id: string;
  url: string;
  isMoved: boolean;
}

export interface Place {
  /** The data folder's `store`. */
  folder: string;
  /** Where the build has put the SQLite worker. */
  built: string;
  log: Logger;
}

/** Whether the data folder is that of a host in a cluster. */
export function isMember({ store }: { store: string }): boolean {
  return existsSync(join(store, MEMBERSHIP_FILE));
}

/** Given a `url`, a folder that still has SQLite moves there. One that has moved stays in Postgres, with or without it. */
export async function openStore(place: Place, url: string | undefined): Promise<Store> {
  if (isMember({ store: place.folder }))
    throw new GloveboxError(
      "misconfigured",
      'This data folder is that of a host in a cluster. Run "glovebox host" on it, or set GLOVEBOX_HOME to another.',
    );
  let tie = readTie(place);
  if (!tie?.isMoved) {
    checkNotMoved(place);
    if (url === undefined) return sqliteIn(place);
    const id = `${tie?.id.split(".")[0] ?? randomUUID()}.${randomUUID()}`;
    tie = writeTie(place, { version: VERSION, id, url, isMoved: false });
    await closing(await postgresOf(place, tie, "create"), async (postgres) =>
      closing(await sqliteIn(place), (sqlite) => copyRows(sqlite, postgres)),
    );
    tie = writeTie(place, { ...tie, isMoved: true });
    place.log.info("moved the database to Postgres");
  }
  const current = { ...tie, url: url ?? tie.url };
  const store = await postgresOf(place, current, "upgrade");
  if (current.url !== tie.url) writeTie(place, current);
  replaceSqlite(place);
  return store;
}

/** For a backup. A folder that has moved has its rows in SQLite's file again, for as long as `work` lasts. */
export async function withSqliteFile<T>(place: Place, work: () => Promise<T>): Promise<T> {
  const tie = readTie(place);
  if (!tie?.isMoved) return work();
  const postgres = await postgresOf(place, tie, "read");
  try {
    rmSync(replaceSqlite(place));
    await closing(await sqliteIn(place), (sqlite) => copyRows(postgres, sqlite));
    return await work();
  } finally {
    replaceSqlite(place);
    await postgres.close();
  }
}

async function closing(store: Store, work: (store: Store) => Promise<void>): Promise<void> {
  await work(store).finally(() => store.close());
}

function sqliteIn({ folder, built }: Place): Promise<Store> {
  return openSqlite(join(folder, SQLITE_FILE), join(built, "sqlite-worker.js"));
}

/** Most servers never load its client. */
async function postgresOf({ log }: Place, { id, url }: Tie, mode: Claim["mode"]): Promise<Store> {
  return (await import("./postgres/postgres.ts")).openPostgres(url, { id, mode }, log);
}

/** Returns the note's path. */
function replaceSqlite({ folder }: Place): string {
  const path = join(folder, SQLITE_FILE);
  for (const ending of ["-wal", "-shm"]) rmSync(path + ending, { force: true });
  writeFileAtomically(path, MOVED_NOTE);
  return path;
}

function checkNotMoved({ folder }: Place): void {
  const path = join(folder, SQLITE_FILE);
  if (statSync(path, { throwIfNoEntry: false })?.size !== MOVED_NOTE.length) return;
  throw new GloveboxError(
    "misconfigured",
    `This data folder's database is in Postgres, and ${join(folder, TIE_FILE)} is missing. Put it back, or restore a backup.`,
  );
}

function readTie({ folder }: Place): Tie | undefined {
  const path = join(folder, TIE_FILE);
  if (!existsSync(path)) return undefined;
  let tie: Tie;
  try {
    tie = JSON.parse(readFileSync(path, "utf8")) as Tie;
  } catch {
    // The cause could quote the password.
    throw new GloveboxError("misconfigured", `${path} cannot be read as JSON. Mend it, or restore a backup.`);
  }
  if (tie.version > VERSION)
    throw new GloveboxError("misconfigured", `A newer Glovebox wrote ${path}. Upgrade Glovebox.`);
  return tie;
}

function writeTie({ folder }: Place, tie: Tie): Tie {
  writeFileAtomically(join(folder, TIE_FILE), JSON.stringify(tie));
  return tie;
}
