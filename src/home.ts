/** The data folder: where each thing is kept, and who may read it. */
import { chmodSync, mkdirSync, realpathSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { GloveboxError } from "./errors.ts";

export const DEFAULT_HOME = "/var/lib/glovebox";

export interface Home {
  root: string;
  /** The database. Root only. */
  store: string;
  /** Whoever has this locked is the folder's one server. */
  serverLock: string;
  /** Templates and their layers. Root only, because layers hold setuid programs. */
  images: string;
  /** A folder for each lane, with its sandboxes' disks and sockets. Root only. */
  lanes: string;
  /** The working copies of snapshots' layers. Root only, like the next three. */
  layers: string;
  /** The blob store, unless the operator names another. */
  blobs: string;
  volumes: string;
  recordings: string;
  /** How local users reach the server: one file for each, readable by that user alone. */
  clients: string;
  /** The output of a server that runs in the background. */
  log: string;
}

export function locateHome(folder: string = process.env.GLOVEBOX_HOME || DEFAULT_HOME): Home {
  const root = resolve(folder);
  return {
    root,
    store: join(root, "store"),
    serverLock: join(root, "store/server.lock"),
    images: join(root, "images"),
    lanes: join(root, "lanes"),
    layers: join(root, "layers"),
    blobs: join(root, "blobs"),
    volumes: join(root, "volumes"),
    recordings: join(root, "recordings"),
    clients: join(root, "clients"),
    log: join(root, "server.log"),
  };
}

/** The user who ran `sudo`, or else the current one. */
export function invokingUid(): number {
  return Number(process.env.SUDO_UID ?? process.getuid?.());
}

/** Creates the folders, and refuses a data folder that another user could tamper with. Needs root. */
export function prepareHome(home: Home): void {
  mkdirSync(home.root, { recursive: true, mode: 0o755 });
  const { mode, uid } = statSync(home.root);
  const folder = realpathSync(home.root);
  if (mode & 0o022) {
    throw new GloveboxError(
      "misconfigured",
      `Other users can write to the data folder ${folder}. Run "chmod go-w ${folder}", or set GLOVEBOX_HOME to a private folder.`,
    );
  }
  if (uid !== 0 && uid !== invokingUid()) {
    throw new GloveboxError(
      "misconfigured",
      `The data folder ${folder} belongs to another user (uid ${uid}). Run "chown root ${folder}", or set GLOVEBOX_HOME to a folder of your own.`,
    );
  }
  for (const path of [
    home.store,
    home.images,
    home.lanes,
    home.layers,
    home.blobs,
    home.volumes,
    home.recordings,
    home.clients,
  ]) {
    const wanted = path === home.clients ? 0o711 : 0o700;
    mkdirSync(path, { recursive: true, mode: wanted });
    chmodSync(path, wanted);
  }
}
