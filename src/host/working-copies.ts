/**
 * Snapshots' layers as folders that can be mounted. Their stored form is a pax tar of that folder, in which
 * deletions and opaque folders are marked as overlayfs marks them, so that no file name is reserved.
 */
import { createWriteStream, existsSync, lstatSync } from "node:fs";
import { mkdir, open, readdir, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import pLimit from "p-limit";
import { GloveboxError, hasCode, messageOf } from "../errors.ts";
import { newId } from "../ids.ts";
import { type LayerSize, MIB, MissingRequirement } from "../lanes/lane.ts";
import { LayerTool } from "../lanes/layer-tool.ts";
import { findProgram } from "../lanes/programs.ts";
import { diskFull } from "../lanes/room.ts";
import { Spawner } from "../lanes/spawner.ts";
import type { Step } from "../lanes/steps.ts";
import { type Marks, packingArguments, tarOptions } from "../lanes/tar.ts";
import { startProgram } from "../program.ts";
import { hasRoom, MIN_FREE_DISK_MIB } from "./capacity.ts";

/** Snapshots never take the space that new sandboxes need. */
export const RESERVE_BYTES = MIN_FREE_DISK_MIB * MIB;

const ROOM_CHECK_MS = 100;
const MAX_ENTRIES_SYNCED_SINGLY = 200;
const TAR_BLOCK_BYTES = 512;
/** `native/layers/adopt.c` leaves it there. */
const OPAQUE_ROOT = ".wh..wh..opq";

/** Without `--delay-directory-restore`, with which 40,000 folders take 14 s of CPU in place of 0.4. */
const UNPACKING = ["--extract", "--preserve-permissions", "--warning=no-timestamp"];

/** The spawner has no umask, so a folder that the archive only implies would be writable by all. */
const WITH_UMASK = 'umask 022 && exec "$@"';

export class WorkingCopies {
  /** For every run of the layer tool, each of which may take 1 GiB that no sandbox is charged for. */
  readonly inLine = pLimit(3);
  readonly #unpackings = pLimit(4);
  readonly #folder: string;
  readonly #programsFolder: string;
  readonly #spawner: Spawner;

  /** `folder` is a real path. */
  constructor(folder: string, programsFolder: string) {
    this.#folder = folder;
    this.#programsFolder = programsFolder;
    this.#spawner = this.#newSpawner();
  }

  folderOf(id: string): string {
    return join(this.#folder, id);
  }

  has(id: string): boolean {
    return existsSync(this.folderOf(id));
  }

  /** Layers' ids, and the names of what half-done work left. */
  list(): Promise<string[]> {
    return readdir(this.#folder);
  }

  /** Makes a layer that has the effect of the layers `merged` on the folders `beneath`. It is not synced. */
  merge(id: string, merged: string[], beneath: string[]): Promise<LayerSize> {
    return this.inLine(() =>
      new LayerTool(this.#spawner, this.#programsFolder).merge(
        { folder: this.folderOf(id), reserveBytes: RESERVE_BYTES },
        merged.map((each) => this.folderOf(each)),
        beneath,
      ),
    );
  }

  /** Makes every new layer safe from a power cut. */
  async sync(): Promise<void> {
    await this.#spawner.run([["sync-file-system", this.#folder]]);
  }

  /** The same for one layer. If it is small, that spares the disk whatever else waits to be written. */
  async syncOne(id: string, { entries }: LayerSize): Promise<void> {
    if (entries > MAX_ENTRIES_SYNCED_SINGLY) return this.sync();
    // A sandbox can make paths that the host cannot name.
    await Promise.all([syncTree(this.folderOf(id)), syncPath(this.#folder)]).catch(() => this.sync());
  }

  async *pack(id: string): AsyncGenerator<Buffer> {
    const { child: tar, failure } = startProgram(["nice", "tar", ...packingArguments(this.folderOf(id))]);
    try {
      yield* tar.stdout;
      const complaint = await failure;
      if (complaint !== undefined) throw new Error(`tar could not pack the layer ${id}: ${complaint}`);
    } finally {
      tar.kill("SIGKILL");
    }
  }

  /** The layer appears whole and synced, or not at all. The tar may come from anyone. */
  unpack(id: string, tar: AsyncIterable<Buffer>): Promise<void> {
    return this.#unpack(id, tar, "overlay", () => Promise.resolve());
  }

  /** The same for a layer of an OCI image. */
  unpackOci(id: string, tar: AsyncIterable<Buffer>): Promise<LayerSize> {
    return this.#unpack(id, padded(tar), "oci", (folder) =>
      this.inLine(() =>
        new LayerTool(this.#spawner, this.#programsFolder).adopt({ folder, reserveBytes: RESERVE_BYTES }),
      ),
    );
  }

  /** Whether a layer of an OCI image hides all that lies beneath it. */
  hidesAll(id: string): boolean {
    return lstatSync(join(this.folderOf(id), OPAQUE_ROOT), { throwIfNoEntry: false }) !== undefined;
  }

  async #unpack<T>(
    id: string,
    tar: AsyncIterable<Buffer>,
    marks: Marks,
    finish: (tree: string) => Promise<T>,
  ): Promise<T> {
    const draft = newId("draft-");
    const [file, tree] = [join(this.folderOf(draft), "layer.tar"), join(this.folderOf(draft), "tree")];
    // Its own, so that closing it ends this unpacking and nothing else.
    const spawner = this.#newSpawner();
    const fullDisk = new AbortController();
    const watch = setInterval(() => {
      if (hasRoom(this.#folder)) return;
      clearInterval(watch);
      fullDisk.abort();
      void spawner.close();
    }, ROOM_CHECK_MS);
    try {
      if (!hasRoom(this.#folder)) throw diskFull(RESERVE_BYTES);
      await mkdir(tree, { recursive: true, mode: 0o755 });
      const copy = createWriteStream(file);
      await pipeline(tar, copy, { signal: fullDisk.signal });
      await this.#unpackings(() => {
        fullDisk.signal.throwIfAborted();
        return spawner.run(unpackingPlan(file, copy.bytesWritten, tree, marks));
      })
        .then((warnings) => {
          // It only warns of an attribute that it could not set, and a folder that is not opaque shows deleted files.
          if (marks === "overlay" && warnings.includes("Cannot set")) throw new Error(warnings);
        })
        .catch((cause: unknown) => {
          throw new GloveboxError("corrupt", `A layer's archive does not unpack: ${messageOf(cause)}`, {
            cause,
          });
        });
      // Before the sync, so that it never has to reach the disk.
      await rm(file);
      const result = await finish(tree);
      await this.sync();
      await rename(tree, this.folderOf(id));
      await this.#spawner.run([["sync", this.#folder]]);
      return result;
    } catch (error) {
      throw fullDisk.signal.aborted || hasCode(error, "ENOSPC") ? diskFull(RESERVE_BYTES) : error;
    } finally {
      clearInterval(watch);
      await spawner.close();
      await this.remove(draft);
    }
  }

  /** It is gone under its id at once, so that a crash cannot leave half a layer there. */
  async remove(id: string): Promise<void> {
    const trash = this.folderOf(newId("trash-"));
    try {
      await rename(this.folderOf(id), trash);
    } catch (error) {
      if (hasCode(error, "ENOENT")) return;
      throw error;
    }
    // Not `removeTree`, since this is frequent, and forking Node stalls every request.
    await this.#spawner.run([["exec", needed("rm"), "-rf", "--one-file-system", trash]]);
  }

  close(): Promise<void> {
    return this.#spawner.close();
  }

  #newSpawner(): Spawner {
    return new Spawner(this.#programsFolder);
  }
}

/** Links and deletions are written with their folder. */
async function syncTree(folder: string): Promise<void> {
  const entries = await readdir(folder, { withFileTypes: true });
  // Such a name would not lead back to its entry.
  if (entries.some(({ name }) => name.includes("\uFFFD"))) throw new Error("a name is not UTF-8");
  await Promise.all([
    syncPath(folder),
    ...entries.filter((entry) => entry.isFile()).map(({ name }) => syncPath(join(folder, name))),
    ...entries.filter((entry) => entry.isDirectory()).map(({ name }) => syncTree(join(folder, name))),
  ]);
}

async function syncPath(path: string): Promise<void> {
  const file = await open(path, "r");
  await file.sync().finally(() => file.close());
}

/** Some tools end a layer with its last file's last byte, or leave an empty one with none. Docker takes that, and GNU tar does not. */
async function* padded(tar: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let size = 0;
  for await (const bytes of tar) {
    size += bytes.length;
    yield bytes;
  }
  if (size === 0) yield Buffer.alloc(2 * TAR_BLOCK_BYTES);
  if (size > TAR_BLOCK_BYTES && size % TAR_BLOCK_BYTES > 0)
    yield Buffer.alloc(TAR_BLOCK_BYTES - (size % TAR_BLOCK_BYTES));
}

function unpackingPlan(file: string, bytes: number, tree: string, marks: Marks): Step[] {
  const tar = [needed("tar"), ...tarOptions(marks), ...UNPACKING, "--file", "-", "-C", tree];
  return [
    ["private-mounts"],
    ["confine", tree],
    // tar holds each header whole, at whatever size the archive claims.
    ["limit", "as", 512 * MIB],
    ["limit", "cpu", 60 + Math.ceil(bytes / MIB)],
    ["limit", "core", 1],
    // Given the file's name, it would run a decompressor if the first bytes called for one.
    ["open", file, "read", 0],
    ["exec", needed("sh"), "-c", WITH_UMASK, "sh", ...tar],
  ];
}

function needed(name: string): string {
  const program = findProgram(name);
  if (!program) throw new MissingRequirement(`${name} is not installed.`, 'Run "glovebox setup".');
  return program;
}
