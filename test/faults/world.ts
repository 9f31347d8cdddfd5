/**
 * Makes calls, and keeps track of what the server has promised.
 * While a call has no answer, what it changes may be as it was before or as it will be after.
 */
import { randomUUID } from "node:crypto";
import { Sandbox, Volume } from "e2b";
import { expect } from "vitest";
import { createOn, type CreateOptions } from "../support/fixtures.ts";
import type { TestServer } from "../support/server.ts";
import { type State, stateOf, stateOnHost } from "./conditions.ts";

/** A digit for each of two files, which are written in turn, so that snapshots need more than their top layer. */
type Content = string;

const FILES = ["even", "odd"];
const FILE_BYTES = 20_000;

export interface Box {
  sandbox: Sandbox;
  states: State[];
  /** Where its files are. */
  folder: string;
  /** A volume's, if that is what it has there. */
  files: { contents: Content[] };
}

export interface Kept {
  id: string;
  contents: Content[];
  mayBeGone?: true;
}

export class World {
  readonly boxes = new Set<Box>();
  readonly snapshots = new Set<Kept>();
  readonly volumes = new Set<Kept>();
  readonly #server: TestServer;
  #writes = 0;

  constructor(server: TestServer) {
    this.#server = server;
  }

  async create(from?: Kept): Promise<Box> {
    const sandbox = await createOn(this.#server, {
      ...(from && { template: from.id }),
      timeoutMs: 3_600_000,
    });
    return this.#add(sandbox, { contents: from?.contents ?? ["--"] });
  }

  async mount(volume: Kept): Promise<Box> {
    const options: CreateOptions = { volumeMounts: { "/data": volume.id } };
    return this.#add(await createOn(this.#server, options), volume, "/data");
  }

  async write({ sandbox, folder, files }: Box, index: number): Promise<void> {
    const digit = String(this.#writes++ % 10);
    const next = files.contents[0]!.split("")
      .with(index % 2, digit)
      .join("");
    await sandbox.files.write(`${folder}/draft`, digit.repeat(FILE_BYTES));
    files.contents = [...files.contents, next];
    await sandbox.files.rename(`${folder}/draft`, `${folder}/${FILES[index % 2]}`);
    files.contents = [next];
  }

  pause(box: Box, to: "frozen" | "stored"): Promise<void> {
    return this.#move(box, to, () => box.sandbox.pause({ mode: to === "frozen" ? "full" : "filesystem" }));
  }

  resume(box: Box): Promise<void> {
    return this.#move(box, "running", () => box.sandbox.connect({ timeoutMs: 3_600_000 }));
  }

  async kill(box: Box): Promise<void> {
    await this.#move(box, "ended", () => box.sandbox.kill());
    this.boxes.delete(box);
  }

  async fork(box: Box): Promise<Box[]> {
    return (await box.sandbox.fork({ count: 2 })).map((copy) => {
      if (copy instanceof Error) throw copy;
      return this.#add(copy, { ...box.files });
    });
  }

  async snapshot({ sandbox, files }: Box, durable = false): Promise<Kept> {
    const { buildID } = await this.#call("POST", `/sandboxes/${sandbox.sandboxId}/snapshots`, { durable });
    const snapshot = { id: buildID, contents: files.contents };
    this.snapshots.add(snapshot);
    return snapshot;
  }

  async rollBack(box: Box, { id, contents }: Kept): Promise<void> {
    box.files.contents = [...box.files.contents, ...contents];
    box.states.push("stored");
    await this.#move(box, "running", () =>
      this.#call("POST", `/sandboxes/${box.sandbox.sandboxId}/rollback`, { snapshotID: id }),
    );
    box.files.contents = contents;
  }

  async createVolume(): Promise<Kept> {
    const { name } = await this.#call("POST", "/volumes", { name: randomUUID(), sizeMB: 16 });
    const volume = { id: name, contents: ["--"] };
    this.volumes.add(volume);
    return volume;
  }

  async delete(kept: Kept): Promise<void> {
    kept.mayBeGone = true;
    if (this.volumes.has(kept)) await Volume.destroy(kept.id, this.#server.sdk);
    else await Sandbox.deleteSnapshot(kept.id, this.#server.sdk);
    for (const set of [this.volumes, this.snapshots]) set.delete(kept);
  }

  /** Checks every promise, leaves every sandbox running, and removes what was made without an answer. */
  async verify(): Promise<void> {
    for (const box of this.boxes) {
      const { sandboxId } = box.sandbox;
      const state = await stateOf(this.#server, sandboxId);
      expect(box.states, sandboxId).toContain(state);
      await expect.poll(() => stateOnHost(this.#server, sandboxId)).toBe(state);
      if (state === "ended") this.boxes.delete(box);
      else await this.resume(box).then(() => this.#verifyFiles(box));
    }
    const known = [...this.boxes].map(({ sandbox }) => sandbox.sandboxId);
    for (const { sandboxID } of await this.#call("GET", "/v2/sandboxes")) {
      if (known.includes(sandboxID)) continue;
      const sandbox = await Sandbox.connect(sandboxID, this.#server.sdk);
      await contentOf(sandbox, "/home/user");
      await sandbox.kill();
    }
    const snapshotIds = (await this.#call("GET", "/snapshots")).map(({ buildID }) => buildID);
    await this.#verifyKept(this.snapshots, snapshotIds, (snapshot) => this.create(snapshot));
    const volumeNames = (await this.#call("GET", "/volumes")).map(({ name }) => name);
    await this.#verifyKept(this.volumes, volumeNames, (volume) => this.mount(volume));
  }

  async #verifyKept(promised: Set<Kept>, found: string[], open: (kept: Kept) => Promise<Box>): Promise<void> {
    for (const kept of promised) if (kept.mayBeGone && !found.includes(kept.id)) promised.delete(kept);
    const unanswered = found.filter((id) => ![...promised].some((kept) => kept.id === id));
    for (const id of unanswered) promised.add({ id, contents: [], mayBeGone: true });
    for (const kept of promised) {
      const box = await open(kept);
      if (unanswered.includes(kept.id)) await contentOf(box.sandbox, box.folder);
      else await this.#verifyFiles(box);
      await this.kill(box);
      if (unanswered.includes(kept.id)) await this.delete(kept);
    }
  }

  async #verifyFiles({ sandbox, folder, files }: Box): Promise<void> {
    const content = await contentOf(sandbox, folder);
    expect(files.contents, `${folder} in ${sandbox.sandboxId}`).toContain(content);
    files.contents = [content];
  }

  #add(sandbox: Sandbox, files: Box["files"], folder = "/home/user"): Box {
    const box: Box = { sandbox, states: ["running"], folder, files };
    this.boxes.add(box);
    return box;
  }

  async #move(box: Box, to: State, call: () => Promise<unknown>): Promise<void> {
    box.states.push(to);
    await call();
    box.states = [to];
  }

  async #call(method: string, path: string, json?: object): Promise<any> {
    const { status, body } = await this.#server.api(method, path, { json });
    if (status >= 300) throw new Error(`${method} ${path} gave ${status}: ${JSON.stringify(body)}`);
    return body;
  }
}

/** Fails unless each file that is there is whole. */
async function contentOf({ files }: Sandbox, folder: string): Promise<Content> {
  let content = "";
  for (const path of FILES.map((name) => `${folder}/${name}`)) {
    const text = (await files.exists(path)) ? await files.read(path) : "-".repeat(FILE_BYTES);
    expect(text === text.charAt(0).repeat(FILE_BYTES) && text !== "", `${path} is whole`).toBe(true);
    content += text[0];
  }
  return content;
}
