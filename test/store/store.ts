import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { openSqlite } from "../../src/store/sqlite.ts";
import { CLI } from "../support/server.ts";

export function databasePath() {
  const folder = mkdtempSync(join(tmpdir(), "glovebox-store-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return join(folder, "glovebox.db");
}

/** Opens the database for the length of `use`. */
export async function withStore(path, use, migrations) {
  const store = await openSqlite(path, join(dirname(CLI), "sqlite-worker.js"), migrations);
  try {
    return await use(store);
  } finally {
    await store.close();
  }
}

export const addTeam = (store, name) =>
  store.sql.insertInto("teams").values({ id: name, name, created_at: 1 });
