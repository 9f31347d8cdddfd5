/** Keeps a second server out of a data folder. The kernel frees the lock however its holder ends. */
import Database from "libsql";
import { GloveboxError, hasCode } from "../errors.ts";

/** Node has no file locks, and SQLite does. Returns a function that unlocks. */
export function lockForServer(path: string, dataFolder: string): () => void {
  const lock = new Database(path);
  try {
    lock.exec("BEGIN IMMEDIATE");
  } catch (error) {
    lock.close();
    if (!hasCode(error, "SQLITE_BUSY")) throw error;
    throw new GloveboxError(
      "already_exists",
      `A server is already running in ${dataFolder}. Run "glovebox stop" first, or set GLOVEBOX_HOME to another folder.`,
    );
  }
  return () => void lock.close();
}
