/** Decides what of a data folder goes into a backup. */
import { existsSync, statSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { LOCAL } from "../blobs/open.ts";
import { GloveboxError } from "../errors.ts";
import type { Home } from "../home.ts";
import { isDiskName } from "../lanes/container/disk.ts";
import { chunkKey } from "../layers/archive.ts";
import { keepsFiles, type Sandbox } from "../sandboxes/sandbox.ts";
import { TIE_FILE } from "../store/open.ts";
import { namesIn } from "../trees.ts";
import { type Catalogue, layersNamedIn } from "./database.ts";
import type { BackupManifest } from "./format.ts";

/** Locks, the database's log, and what a crash left of a file that was being replaced. */
const TRANSIENT = /\.lock|-wal$|-shm$|\.new$|\.\d+$/;
const MAX_NAMED = 5;

export interface Contents {
  manifest: BackupManifest;
  /** Named from the data folder. No lane's state is among them, so a copy never finds the original's cgroups. */
  files: string[];
}

export async function contentsOf(home: Home, catalogue: Catalogue): Promise<Contents> {
  const sandboxes = lastingSandboxes(catalogue);
  const leftOut = onlyCached(catalogue, sandboxes);
  const layers = catalogue.layers.filter(({ id }) => !leftOut.has(id));
  const { chunks, incompleteLayers } = localChunks(
    home,
    catalogue.chunks.filter(({ layer_id }) => !leftOut.has(layer_id)),
  );
  const files = [
    // Without its tie to Postgres, a restored folder cannot touch the original's database.
    ...(await filesIn(home.store)).filter(
      (path) => !TRANSIENT.test(basename(path)) && basename(path) !== TIE_FILE,
    ),
    // The config file, and the keys and certificates that it may name beside it.
    ...(await filesIn(home.root)).filter((path) => !path.startsWith(home.log)),
    // It has the key that `glovebox env` prints. Other users' numbers mean nothing on another host.
    ...[join(home.clients, "0.json")].filter(isFile),
    ...chunks,
    ...(await filesIn(home.volumes)),
    ...(await filesIn(home.recordings)),
  ];
  for (const folder of ["templates", "manifests", "blobs/sha256"])
    files.push(...(await filesIn(join(home.images, folder))));
  for (const { lane, id } of sandboxes)
    files.push(...(await filesIn(join(home.lanes, lane, id))).filter(isDiskName));

  const elsewhere = catalogue.layers.flatMap(({ archived_in: store }) =>
    store && store !== LOCAL ? [store] : [],
  );
  return {
    files: files.map((path) => relative(home.root, path)),
    manifest: {
      createdAt: new Date().toISOString(),
      databaseVersion: catalogue.version,
      workingCopies: layers
        .filter(({ id, archived_in }) => archived_in !== LOCAL || incompleteLayers.has(id))
        .map(({ id }) => id)
        .filter((id) => existsSync(join(home.layers, id))),
      unarchivedLayers: catalogue.layers
        .filter(({ id, archived_in }) => archived_in === LOCAL && leftOut.has(id))
        .map(({ id }) => id),
      counts: {
        sandboxes: sandboxes.length,
        snapshots: catalogue.snapshotCount,
        volumes: catalogue.volumes.length,
        templates: catalogue.templateCount,
        sandboxesLeftOut: catalogue.sandboxes.length - sandboxes.length,
      },
      otherBlobStores: [...new Set(elsewhere)],
    },
  };
}

/** Refuses if one that runs could be writing to something that the backup must have. */
function lastingSandboxes({ sandboxes, volumes }: Catalogue): Catalogue["sandboxes"] {
  const disks = new Set(volumes.flatMap(({ id, size_mib }) => (size_mib === null ? [] : [id])));
  const writers = sandboxes.filter(({ state, setup = "{}" }) => {
    const { lifecycle, volumes: mounts = [] } = JSON.parse(setup) as Partial<Sandbox>;
    if (state !== "running") return false;
    return (
      (lifecycle !== undefined && keepsFiles({ state: "running", lifecycle } as Sandbox)) ||
      mounts.some(({ volumeId, isReadOnly }) => !isReadOnly && disks.has(volumeId))
    );
  });
  if (writers.length === 0) return sandboxes.filter(({ state }) => state !== "running");
  const named = writers.slice(0, MAX_NAMED).map(({ id }) => id);
  if (writers.length > MAX_NAMED) named.push(`${writers.length - MAX_NAMED} more`);
  throw new GloveboxError(
    "in_use",
    `Sandboxes that keep their files, or can write to a volume, are still running: ${named.join(", ")}. ` +
      'Run "glovebox stop --kill", which stores those that keep their files and kills the rest.',
  );
}

/** They can be pulled or built again. */
function onlyCached({ cachedLayers, keptLayers }: Catalogue, sandboxes: Catalogue["sandboxes"]): Set<string> {
  const kept = new Set([...keptLayers, ...sandboxes.flatMap(({ setup = "" }) => layersNamedIn(setup))]);
  return new Set(cachedLayers.filter((id) => !kept.has(id)));
}

/** A layer that has lost a chunk may still have its working copy, which is then the only whole one. */
function localChunks(
  home: Home,
  rows: Catalogue["chunks"],
): { chunks: Set<string>; incompleteLayers: Set<string> } {
  const [chunks, incompleteLayers] = [new Set<string>(), new Set<string>()];
  for (const { layer_id, team_id, id, stored_bytes } of rows) {
    const path = join(home.blobs, chunkKey(team_id, id));
    if (statSync(path, { throwIfNoEntry: false })?.size === stored_bytes) chunks.add(path);
    else incompleteLayers.add(layer_id);
  }
  return { chunks, incompleteLayers };
}

async function filesIn(folder: string): Promise<string[]> {
  return (await namesIn(folder)).map((name) => join(folder, name)).filter(isFile);
}

function isFile(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isFile() ?? false;
}
