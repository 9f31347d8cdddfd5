/** Copies a whole installation, whose server is stopped, into one stream. Needs root. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { GloveboxError, hasCode } from "../errors.ts";
import type { Home } from "../home.ts";
import { WorkingCopies } from "../host/working-copies.ts";
import { withFolderLock } from "../images/files.ts";
import { runProgram } from "../program.ts";
import { writeSections } from "../sections.ts";
import { lockForServer } from "../store/lock.ts";
import { isMember, SQLITE_FILE, TIE_FILE, withSqliteFile } from "../store/open.ts";
import { contentsOf } from "./contents.ts";
import { readCatalogue } from "./database.ts";
import { BACKUP_FORMAT, type BackupManifest, PROGRAMS_FOLDER } from "./format.ts";
import { packFiles } from "./tar.ts";
import { checkNotRestoring } from "./workshop.ts";

type Save = (bytes: AsyncIterable<Buffer>) => Promise<void>;

/** `save` is called only once nothing speaks against a backup. No server can start until it has finished. */
export async function backUp(home: Home, save: Save): Promise<BackupManifest> {
  checkNotRestoring(home);
  if (isMember(home)) {
    throw new GloveboxError(
      "misconfigured",
      `${home.root} is a cluster's host, whose records are in Postgres. Back up that, the blob store and the cluster's key.`,
    );
  }
  if (![SQLITE_FILE, TIE_FILE].some((name) => existsSync(join(home.store, name)))) {
    throw new GloveboxError(
      "not_found",
      `No server has run in ${home.root}, so there is nothing to back up. GLOVEBOX_HOME picks the data folder.`,
    );
  }
  const unlock = lock(home);
  const place = { folder: home.store, built: PROGRAMS_FOLDER, log: pino({ enabled: false }) };
  return withFolderLock(home.images, () => withSqliteFile(place, () => write(home, save))).finally(unlock);
}

async function write(home: Home, save: Save): Promise<BackupManifest> {
  const { manifest, files } = await contentsOf(home, readCatalogue(join(home.store, SQLITE_FILE)));
  // A volume that a frozen sandbox keeps mounted may have writes that are only in memory.
  await runProgram(["sync"]);
  const copies = new WorkingCopies(home.layers, PROGRAMS_FOLDER);
  try {
    await save(
      writeSections(BACKUP_FORMAT, [
        [Buffer.from(JSON.stringify(manifest))],
        packFiles(home.root, files),
        ...manifest.workingCopies.map((id) => copies.pack(id)),
      ]),
    );
    return manifest;
  } finally {
    await copies.close();
  }
}

function lock(home: Home): () => void {
  try {
    return lockForServer(home.serverLock, home.root);
  } catch (cause) {
    if (!hasCode(cause, "already_exists")) throw cause;
    throw new GloveboxError(
      "in_use",
      `A server, or another backup, is running in ${home.root}. Run "glovebox stop" first.`,
      { cause },
    );
  }
}
