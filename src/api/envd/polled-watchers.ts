/** Watches whose changes wait in the server until a client asks, which is how the synchronous Python SDK watches. */
import { GloveboxError } from "../../errors.ts";
import type { Change } from "../../guest/files.ts";
import type { Guest } from "../../guest/guest.ts";
import { newId } from "../../ids.ts";
import { changeInfo } from "./entries.ts";

const MAX_WAITING_BYTES = 2 * 1024 * 1024;
const MAX_UNPOLLED_MS = 60 * 60 * 1000;
const MAX_WATCHERS = 64;

interface Watcher {
  events: object[];
  waitingBytes: number;
  /** Lets the watch go on after it has filled `events`. */
  resume?: () => void;
  failure?: { error: unknown };
  expiry: NodeJS.Timeout;
  controller: AbortController;
}

export class PolledWatchers {
  /** They go when their sandbox's connection does. */
  readonly #byGuest = new WeakMap<Guest, Map<string, Watcher>>();

  /** Resolves to the watcher's id. */
  async create(
    guest: Guest,
    watch: (signal: AbortSignal) => Promise<AsyncGenerator<Change>>,
  ): Promise<string> {
    const watchers = this.#byGuest.get(guest) ?? new Map<string, Watcher>();
    this.#byGuest.set(guest, watchers);
    if (watchers.size >= MAX_WATCHERS) {
      throw new GloveboxError(
        "limit_reached",
        `The sandbox has ${MAX_WATCHERS} watchers, which is the most. Remove some.`,
      );
    }
    const id = newId("w");
    const controller = new AbortController();
    const changes = await watch(controller.signal);
    const expiry = setTimeout(() => this.remove(guest, id), MAX_UNPOLLED_MS).unref();
    const watcher: Watcher = { events: [], waitingBytes: 0, expiry, controller };
    watchers.set(id, watcher);
    collect(changes, watcher).catch((error: unknown) => {
      watcher.failure = { error };
      if (!(error instanceof GloveboxError)) clearTimeout(expiry);
    });
    return id;
  }

  /** The changes since the last call. */
  take(guest: Guest, id: string): object[] {
    const watcher = this.#find(guest, id);
    if (watcher.failure && watcher.events.length === 0) throw watcher.failure.error;
    watcher.expiry.refresh();
    watcher.waitingBytes = 0;
    watcher.resume?.();
    return watcher.events.splice(0);
  }

  remove(guest: Guest, id: string): void {
    const watcher = this.#find(guest, id);
    clearTimeout(watcher.expiry);
    watcher.controller.abort();
    this.#byGuest.get(guest)?.delete(id);
  }

  #find(guest: Guest, id: string): Watcher {
    const watcher = this.#byGuest.get(guest)?.get(id);
    if (watcher) return watcher;
    throw new GloveboxError(
      "not_found",
      `The watcher "${id}" was not found. Watchers end after an hour unpolled, and when the server restarts. Watch again.`,
    );
  }
}

async function collect(changes: AsyncGenerator<Change>, watcher: Watcher): Promise<void> {
  for await (const change of changes) {
    const event = changeInfo(change);
    watcher.events.push(event);
    watcher.waitingBytes += JSON.stringify(event).length;
    if (watcher.waitingBytes > MAX_WAITING_BYTES)
      await new Promise<void>((resolve) => (watcher.resume = resolve));
  }
}
