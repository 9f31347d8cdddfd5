/** What a server's data folder holds of snapshots: rows, working copies and chunks. */
import { existsSync, readdirSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import Database from "libsql";
import type { TestServer } from "../support/server.ts";

export function rowsOf(server: TestServer, table: string, teamId?: string): any[] {
  const database = new Database(join(server.home.store, "glovebox.db"), { readonly: true, timeout: 30_000 });
  try {
    const rows: any[] = database.prepare(`SELECT * FROM ${table}`).all();
    return rows.filter((row) => teamId === undefined || row.team_id === teamId);
  } finally {
    database.close();
  }
}

function stackOf(server: TestServer, snapshotId: string) {
  return JSON.parse(rowsOf(server, "snapshots").find(({ id }) => snapshotId.startsWith(id)).stack);
}

/** The ids of an unnamed snapshot's layers, lowest first. */
export function layersOf(server: TestServer, snapshotId: string): string[] {
  return stackOf(server, snapshotId).changes;
}

export function workingCopies(server: TestServer): string[] {
  return readdirSync(server.home.layers).toSorted();
}

/** So that the next start must fetch them. No sandbox may be resting on them. */
export function removeWorkingCopies(server: TestServer, snapshotId: string): void {
  const { changes, memory } = stackOf(server, snapshotId);
  for (const id of [changes, memory?.layer ?? []].flat())
    rmSync(join(server.home.layers, id), { recursive: true, force: true });
}

/** The paths of one team's, or of all. */
export function chunkFiles(server: TestServer, teamId = ""): string[] {
  const folder = join(server.home.blobs, "chunks", teamId);
  if (!existsSync(folder)) return [];
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .toSorted();
}

/** Whatever is there although no snapshot or sandbox needs it. */
export function strays(server: TestServer) {
  const stacks = [
    ...rowsOf(server, "snapshots").map(({ stack }) => JSON.parse(stack)),
    ...rowsOf(server, "sandboxes").flatMap(({ state, setup }) =>
      state === "ended" ? [] : [JSON.parse(setup).stack],
    ),
  ];
  const needed = new Set(
    stacks.flatMap(({ changes, memory }) =>
      [changes, memory?.layer ?? [], memory?.stack?.changes ?? []].flat(),
    ),
  );
  const chunks = rowsOf(server, "chunks").filter(({ layer_id }) => needed.has(layer_id));
  return {
    workingCopies: workingCopies(server).filter((id) => !needed.has(id)),
    layerRows: rowsOf(server, "layers").filter(({ id }) => !needed.has(id)),
    chunks: chunkFiles(server).filter((path) => !chunks.some(({ id }) => id === basename(path))),
  };
}

export const NO_STRAYS = { workingCopies: [], layerRows: [], chunks: [] };
