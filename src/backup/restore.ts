/**
 * Fills an empty data folder from a backup. Needs root.
 * The data folder may be a mount point, which no rename can replace. So the files gather in a folder inside it, and
 * no server starts while that folder is there: removing it is the step that completes a restore.
 */
import { existsSync, lstatSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { mkdir, rename, rmdir } from "node:fs/promises";
import { join } from "node:path";
import { writeFileAtomically } from "../atomic-file.ts";
import { GloveboxError, hasCode } from "../errors.ts";
import { type Home, locateHome, prepareHome } from "../home.ts";
import { WorkingCopies } from "../host/working-copies.ts";
import { runProgram } from "../program.ts";
import { SectionReader } from "../sections.ts";
import { lockForServer } from "../store/lock.ts";
import { SQLITE_FILE } from "../store/open.ts";
import { namesIn, removeTree } from "../trees.ts";
import { checkDatabaseVersion, markUnarchived } from "./database.ts";
import {
  BACKUP_FORMAT,
  type BackupManifest,
  MAX_MANIFEST_BYTES,
  manifestSchema,
  PROGRAMS_FOLDER,
} from "./format.ts";
import { unpackFiles } from "./tar.ts";
import { workshopOf } from "./workshop.ts";

export async function restore(home: Home, bytes: AsyncIterable<Buffer>): Promise<BackupManifest> {
  const workshop = workshopOf(home);
  /** Lists what is being moved into the data folder, so that an interrupted move can be undone. */
  const moving = join(workshop, "moving");
  if (!existsSync(moving)) checkEmpty(home);
  const file = new SectionReader(bytes, BACKUP_FORMAT);
  const manifest = checkManifest(await file.manifest(MAX_MANIFEST_BYTES));

  const before = await namesIn(home.root);
  prepareHome(home);
  const madeFolders = readdirSync(home.root).filter((name) => !before.includes(name));
  await mkdir(workshop, { recursive: true, mode: 0o700 });
  const unlock = lock(home);
  const draft = locateHome(join(realpathSync(workshop), "draft"));
  const undo = async (): Promise<void> => {
    const moved = existsSync(moving) ? (JSON.parse(readFileSync(moving, "utf8")) as string[]) : [];
    for (const name of moved) await removeTree(join(home.root, name));
    for (const path of [moving, draft.root]) await removeTree(path);
  };
  try {
    await undo();
    await unpack(file, manifest, draft);
    checkEmpty(home);
    const names = readdirSync(draft.root);
    writeFileAtomically(moving, JSON.stringify(names));
    for (const name of names) await rename(join(draft.root, name), join(home.root, name));
    await runProgram(["sync", "--file-system", workshop]);
  } catch (error) {
    await undo();
    for (const folder of madeFolders) await rmdir(join(home.root, folder)).catch(() => undefined);
    await removeTree(workshop).finally(unlock);
    throw error;
  }
  await rename(workshop, `${workshop}.done`).finally(unlock);
  await runProgram(["sync", home.root]);
  await removeTree(`${workshop}.done`);
  return manifest;
}

async function unpack(file: SectionReader, manifest: BackupManifest, draft: Home): Promise<void> {
  prepareHome(draft);
  await unpackFiles(draft.root, file.section("its files"));
  const copies = new WorkingCopies(draft.layers, PROGRAMS_FOLDER);
  try {
    for (const id of manifest.workingCopies) await copies.unpack(id, file.section(`its layer ${id}`));
  } finally {
    await copies.close();
  }
  await file.end();
  markUnarchived(join(draft.store, SQLITE_FILE), manifest.unarchivedLayers);
}

/** Empty folders are no obstacle: a new file system has one, and any command that needs root makes more. */
function checkEmpty(home: Home): void {
  const isEmptyFolder = (path: string): boolean =>
    lstatSync(path).isDirectory() && readdirSync(path).length === 0;
  const found = (existsSync(home.root) ? readdirSync(home.root) : []).filter(
    (name) => join(home.root, name) !== workshopOf(home) && !isEmptyFolder(join(home.root, name)),
  );
  if (found.length === 0) return;
  throw new GloveboxError(
    "in_use",
    `The data folder ${home.root} is not empty: it has ${found.slice(0, 5).join(", ")}. Set GLOVEBOX_HOME to a new folder, or move this one away.`,
  );
}

function checkManifest(value: unknown): BackupManifest {
  const { data: manifest } = manifestSchema.safeParse(value);
  if (!manifest) throw new GloveboxError("invalid_argument", "The file's manifest is not a backup's.");
  checkDatabaseVersion(manifest.databaseVersion, "The backup's database");
  return manifest;
}

function lock(home: Home): () => void {
  try {
    return lockForServer(join(workshopOf(home), "lock"), home.root);
  } catch (cause) {
    if (!hasCode(cause, "already_exists")) throw cause;
    throw new GloveboxError("in_use", `Another restore into ${home.root} is under way.`, { cause });
  }
}
