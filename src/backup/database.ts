/** Reads a stopped server's database as it is. A backup from before an upgrade must still suit the older release. */
import Database from "libsql";
import type { Selectable } from "kysely";
import { GloveboxError } from "../errors.ts";
import { MIGRATIONS } from "../store/migrations.ts";
import type { Tables } from "../store/tables.ts";

type Row<Table extends keyof Tables> = Selectable<Tables[Table]>;

export interface Catalogue {
  version: number;
  /** Those that have not ended. */
  sandboxes: (Pick<Row<"sandboxes">, "id" | "lane" | "state"> & { setup?: string })[];
  layers: Row<"layers">[];
  chunks: Row<"chunks">[];
  volumes: Pick<Row<"volumes">, "id" | "size_mib">[];
  snapshotCount: number;
  templateCount: number;
  /** The layers that snapshots and builds rest on. */
  keptLayers: string[];
  cachedLayers: string[];
}

/** Also moves what a crash left in the write-ahead log into the file, which is then whole by itself. */
export function readCatalogue(path: string): Catalogue {
  const database = new Database(path);
  try {
    const all = <T>(sql: string): T[] => database.prepare(sql).all() as T[];
    const version = all<{ user_version: number }>("PRAGMA user_version")[0]!.user_version;
    checkDatabaseVersion(version, `The database ${path}`);
    const [{ busy }] = all("PRAGMA wal_checkpoint(TRUNCATE)") as [{ busy: number }];
    if (busy) throw new GloveboxError("in_use", `Another program has the database ${path} open. Close it.`);
    const [{ quick_check: health }] = all("PRAGMA quick_check(1)") as [{ quick_check: string }];
    if (health !== "ok") throw new GloveboxError("corrupt", `The database ${path} is damaged: ${health}`);

    const tables = all<{ name: string }>("SELECT name FROM sqlite_schema").map(({ name }) => name);
    const rows = <T>(columns: string, table: keyof Tables, condition = "true"): T[] =>
      tables.includes(table) ? all(`SELECT ${columns} FROM ${table} WHERE ${condition}`) : [];
    const layersIn = (column: string, table: keyof Tables): string[] =>
      rows<{ json: string | null }>(`${column} AS json`, table).flatMap(({ json }) =>
        layersNamedIn(json ?? ""),
      );
    return {
      version,
      sandboxes: rows("*", "sandboxes", "state <> 'ended'"),
      layers: rows("*", "layers"),
      chunks: rows("*", "chunks"),
      volumes: rows("id, size_mib", "volumes"),
      snapshotCount: rows("id", "snapshots").length,
      templateCount: rows("name", "templates").length,
      keptLayers: [...layersIn("stack", "snapshots"), ...layersIn("image", "builds")],
      cachedLayers: layersIn("layers", "cache"),
    };
  } finally {
    database.close();
  }
}

/** Goes by the look of an id, which is the same in every version's JSON. */
export function layersNamedIn(json: string): string[] {
  return json.match(/\by[0-9a-f]{24}\b/g) ?? [];
}

/** For a restored database, whose server must not count on chunks that the backup left out. */
export function markUnarchived(path: string, layerIds: string[]): void {
  if (layerIds.length === 0) return;
  const database = new Database(path);
  try {
    database
      .prepare("UPDATE layers SET archived_in = NULL WHERE id IN (SELECT value FROM json_each(?))")
      .run([JSON.stringify(layerIds)]);
    database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
  } finally {
    database.close();
  }
}

export function checkDatabaseVersion(version: number, subject: string): void {
  if (version <= MIGRATIONS.length) return;
  throw new GloveboxError(
    "misconfigured",
    `${subject} has version ${version}, and this Glovebox reads up to ${MIGRATIONS.length}. Upgrade Glovebox.`,
  );
}
