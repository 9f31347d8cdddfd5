/** The memory of images that have booted once, for lanes whose sandboxes go on from there. It lasts as long as the server. */
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import type { Logger } from "pino";
import { hasCode } from "../errors.ts";
import { newId } from "../ids.ts";
import { MIB } from "../lanes/lane.ts";
import { diskBytesOf, namesIn, removeTree } from "../trees.ts";
import type { Placement } from "./host.ts";

const [MAX_ENTRIES, MAX_BYTES] = [32, 8192 * MIB];
const SWEEP_MS = 2000;

/** Boots the image and copies its memory into a new folder. Resolves to false if that memory cannot be copied. */
export type Prime = (folder: string, signal: AbortSignal) => Promise<boolean>;

export interface Priming {
  id: string;
  bytes: number;
}

interface Entry extends Priming {
  key: string;
  layerFolders: string[];
  /** Resolves to the folder, or to nothing if the image must boot cold. */
  ready: Promise<string | undefined>;
  isReady: boolean;
  stop: AbortController;
  /** The starts that wait for it or read it. */
  userCount: number;
}

export class Primings {
  readonly #folder: string;
  readonly #log: Logger;
  /** Least recently used first. */
  readonly #entries = new Map<string, Entry>();
  readonly #removals = new Set<Promise<void>>();
  readonly #timer: NodeJS.Timeout;

  constructor(folder: string, log: Logger) {
    this.#folder = folder;
    this.#log = log;
    this.#timer = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  }

  /** Call first. Clears away, in the background, what an earlier server left. */
  async open(): Promise<void> {
    for (const name of await namesIn(this.#folder)) this.#remove(name);
  }

  /**
   * Calls `start` with the folder of this placement's memory, which stays until `start` settles, or with nothing if
   * there can be none. The placement's image has the gate's files.
   */
  async use<T>(
    placement: Placement,
    prime: Prime,
    start: (memory: string | undefined) => Promise<T>,
    signal?: AbortSignal,
  ): Promise<T> {
    const attempt = (): Promise<T> => this.#use(placement, prime, start, signal);
    // The lane's runtime has been replaced since. The second attempt primes again.
    return attempt().catch((error: unknown) => {
      if (!hasCode(error, "memory_mismatch")) throw error;
      return attempt();
    });
  }

  list(): Priming[] {
    return this.#ready()
      .filter(({ bytes }) => bytes > 0)
      .map(({ id, bytes }) => ({ id, bytes }));
  }

  /** Resolves to those that it removed. */
  async clear(): Promise<Priming[]> {
    const removed = this.list();
    for (const entry of this.#ready()) this.#drop(entry);
    await Promise.all(this.#removals);
    return removed;
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.clear();
  }

  async #use<T>(
    placement: Placement,
    prime: Prime,
    start: (memory: string | undefined) => Promise<T>,
    signal?: AbortSignal,
  ): Promise<T> {
    signal?.throwIfAborted();
    const key = keyOf(placement);
    const entry = this.#entries.get(key) ?? this.#begin(key, placement, prime);
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    entry.userCount++;
    try {
      return await start(await unlessAborted(entry.ready, signal));
    } catch (error) {
      if (hasCode(error, "memory_mismatch")) this.#drop(entry);
      throw error;
    } finally {
      // A priming is counted as part of the sandboxes that wait for it, so it may not outlast them.
      if (entry.userCount === 1 && !entry.isReady) this.#drop(entry);
      if (--entry.userCount === 0 && this.#entries.get(key) !== entry) this.#discard(entry);
    }
  }

  #begin(key: string, { image }: Placement, prime: Prime): Entry {
    const [id, stop] = [newId("m"), new AbortController()];
    const folder = join(this.#folder, id);
    const fill = async (): Promise<string | undefined> => {
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      const isCopied = await prime(folder, stop.signal);
      if (isCopied) entry.bytes = await diskBytesOf(folder);
      entry.isReady = true;
      this.#sweep();
      return isCopied ? folder : undefined;
    };
    const ready = fill().catch((error: unknown) => {
      this.#drop(entry);
      // There may still be room for a sandbox that boots.
      if (!hasCode(error, "disk_full")) throw error;
      return undefined;
    });
    const { layerFolders } = image;
    const entry: Entry = { id, key, layerFolders, bytes: 0, ready, isReady: false, stop, userCount: 0 };
    return entry;
  }

  #ready(): Entry[] {
    return [...this.#entries.values()].filter(({ isReady }) => isReady);
  }

  /** The one that was used last stays whatever its size. */
  #sweep(): void {
    let [count, bytes] = [0, 0];
    for (const entry of this.#ready().toReversed()) {
      const fits = count === 0 || (count < MAX_ENTRIES && bytes + entry.bytes <= MAX_BYTES);
      if (fits && entry.layerFolders.every((folder) => existsSync(folder)))
        [count, bytes] = [count + 1, bytes + entry.bytes];
      else this.#drop(entry);
    }
  }

  /** No new start finds it. Its folder goes with its last user. */
  #drop(entry: Entry): void {
    if (this.#entries.get(entry.key) !== entry) return;
    this.#entries.delete(entry.key);
    if (entry.userCount === 0) this.#discard(entry);
  }

  #discard({ id, stop, ready }: Entry): void {
    stop.abort();
    this.#remove(id, ready);
  }

  #remove(name: string, after?: Promise<unknown>): void {
    const removal = Promise.allSettled([after])
      .then(() => removeTree(join(this.#folder, name)))
      .catch((error: unknown) => this.#log.error({ err: error }, "could not remove a template's memory"))
      .finally(() => this.#removals.delete(removal));
    this.#removals.add(removal);
  }
}

function keyOf({ lane, image: { layerFolders, start, env, user }, resources }: Placement): string {
  const { cpuCount, memoryMiB, diskMiB } = resources;
  return hash("sha256", JSON.stringify([lane, layerFolders, start, env, user, cpuCount, memoryMiB, diskMiB]));
}

function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const leave = (): void => reject(signal?.reason);
    signal?.addEventListener("abort", leave);
    void work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", leave));
  });
}
