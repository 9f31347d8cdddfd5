/**
 * A backup is a manifest, a tar of plain files named from the data folder, and a tar for each working copy.
 * `sections.ts` frames them.
 */
import { z } from "zod";
import type { Format } from "../sections.ts";

export const BACKUP_FORMAT: Format = { name: "backup", version: 1 };
export const MAX_MANIFEST_BYTES = 64 * 1024 * 1024;

/** The build puts the C programs beside this file. */
export const PROGRAMS_FOLDER = import.meta.dirname;

const layerIds = z.array(z.string().regex(/^y[0-9a-f]{24}$/));

export const manifestSchema = z.object({
  createdAt: z.iso.datetime(),
  /** The database's count of migrations. */
  databaseVersion: z.int(),
  /** The layers' ids, in the order of their tars. */
  workingCopies: layerIds,
  /** Those that only the cache held, and that the database says are in the blob store. */
  unarchivedLayers: layerIds.default([]),
  counts: z.object({
    sandboxes: z.int(),
    snapshots: z.int(),
    volumes: z.int(),
    templates: z.int().default(0),
    /** Those that were running and keep no files. */
    sandboxesLeftOut: z.int(),
  }),
  /** Blob stores outside the data folder that the installation uses. */
  otherBlobStores: z.array(z.string()),
});

export type BackupManifest = z.infer<typeof manifestSchema>;
