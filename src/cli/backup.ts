/** `glovebox backup` and `glovebox restore`, as root. */
import { existsSync, realpathSync } from "node:fs";
import { addAbortSignal } from "node:stream";
import { backUp } from "../backup/backup.ts";
import type { BackupManifest } from "../backup/format.ts";
import { restore } from "../backup/restore.ts";
import { GloveboxError } from "../errors.ts";
import type { Home } from "../home.ts";
import { signalStatus, STOP_SIGNALS } from "./exit.ts";
import { checkNotBothOnStdout, checkWritable, readFrom, sizeOfFile, writeTo } from "./file-argument.ts";
import { type JsonOption, note, report } from "./terminal.ts";
import { withBar } from "./transfer-bar.ts";

export async function makeBackup(home: Home, file: string, options: JsonOption): Promise<void> {
  checkNotBothOnStdout(file, options);
  const path = checkWritable(file);
  if (existsSync(home.root) && path?.startsWith(`${realpathSync(home.root)}/`))
    throw new GloveboxError("invalid_argument", `${file} is in the data folder. Put the backup outside it.`);
  const manifest = await backUp(home, (bytes) =>
    withBar("Backing up", undefined, (meter) => writeTo(file, meter(bytes))),
  );
  await report(
    options,
    factsOf(home, file, manifest),
    `Backed up ${home.root} (${summaryOf(manifest)}). The backup holds every key and secret: keep it private.`,
  );
  const { sandboxesLeftOut } = manifest.counts;
  if (sandboxesLeftOut > 0)
    note(`Running sandboxes that keep no files, and are not in it: ${sandboxesLeftOut}.`);
  for (const store of manifest.otherBlobStores) note(`The blob store ${store} is not in it. Copy that too.`);
}

export async function restoreBackup(home: Home, file: string, options: JsonOption): Promise<void> {
  // The user who ran sudo must be able to reach their connection file.
  process.umask(0o022);
  const interruption = new AbortController();
  const bytes = addAbortSignal(interruption.signal, await readFrom(file)).on("error", () => {});
  for (const signal of STOP_SIGNALS) process.once(signal, () => interruption.abort(signal));
  const manifest = await withBar("Restoring", sizeOfFile(file), (meter) => restore(home, meter(bytes))).catch(
    (error: unknown) => {
      if (!interruption.signal.aborted) throw error;
      process.exit(signalStatus(interruption.signal.reason as NodeJS.Signals));
    },
  );
  await report(
    options,
    factsOf(home, file, manifest),
    `Restored the backup of ${manifest.createdAt} to ${home.root} (${summaryOf(manifest)}). "glovebox start" starts it.`,
  );
  for (const store of manifest.otherBlobStores)
    note(
      `It needs the blob store ${store}. The original must no longer use that, or each deletes the other's chunks.`,
    );
}

function factsOf(home: Home, file: string, { createdAt, counts, otherBlobStores }: BackupManifest): object {
  return { home: home.root, file, createdAt, counts, otherBlobStores };
}

function summaryOf({ counts }: BackupManifest): string {
  return `sandboxes: ${counts.sandboxes}, snapshots: ${counts.snapshots}, volumes: ${counts.volumes}, templates: ${counts.templates}`;
}
