/**
 * An engine, seen from the host: a container that is never given a gate, so that it has no network of its own.
 * Which isolates are in it is kept in its folder on the host, and never taken from what it says.
 */
import { readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type Duplex, Readable } from "node:stream";
import { FieldReader, FieldWriter } from "../../guest/fields.ts";
import { type Frame, FrameDecoder } from "../../guest/frames.ts";
import { Guest } from "../../guest/guest.ts";
import type { Image } from "../../images/image.ts";
import { ContainerMachine } from "../container/machine.ts";
import type { Compute, Resources } from "../lane.ts";
import type { Shared } from "../oci/machine.ts";
import { ENGINE_PORT, EngineFrame, frame } from "./protocol.ts";

export const LIFETIME_S = 24 * 3600;

const FOLDER = "/tmp/engine";
const MARK_PREFIX = "isolate-";
const [START_MS, ANSWER_MS] = [60_000, 10_000];
const BASE_MIB = 256;
/** The template's user may use sudo, which code that has broken out of its instance must not. */
const WITHOUT_SUDO = ["/usr/bin/setpriv", "--no-new-privs", "--"];
const COMMAND = [
  ...WITHOUT_SUDO,
  "/usr/bin/node",
  "--expose-gc",
  "--wasm-max-table-size=16384",
  `${FOLDER}/main.cjs`,
];

/** In base64, by name. */
export type EngineFiles = Record<string, string>;

interface Member {
  /** Absent for one that an earlier server started. */
  resources?: Resources | undefined;
  usage?: { cpuMs: number; memoryBytes: number };
  onEnded?: () => void;
}

/** What leaves an instance is copied out, posted to the main thread, and read there. The rest is for its thread and its output. */
function mostMiBOf({ memoryMiB, diskMiB }: Resources): number {
  return 4 * (memoryMiB + diskMiB) + 256;
}

export class Engine {
  isGone = false;
  readonly #container: ContainerMachine;
  readonly #shared: Shared;
  readonly #members = new Map<string, Member>();
  readonly #onChange: () => void;
  #ready: Promise<void> = Promise.resolve();
  #guest: Guest | undefined;
  #control: Duplex | undefined;
  #size: Compute = { cpuCount: 0, memoryMiB: 0 };
  #lastsUntil = 0;

  /** `onChange` is called when it has lost an isolate, or died. */
  constructor(id: string, shared: Shared, onChange: () => void) {
    this.#container = new ContainerMachine(id, shared);
    this.#shared = shared;
    this.#onChange = onChange;
  }

  get ids(): string[] {
    return [...this.#members.keys()];
  }

  start(image: Image, readFiles: () => Promise<EngineFiles>): void {
    this.#ready = this.#start(image, readFiles).catch((error: unknown) => {
      this.#die();
      throw error;
    });
  }

  async recover(): Promise<void> {
    for (const name of await readdir(this.#container.folder))
      if (name.startsWith(MARK_PREFIX)) this.#members.set(name.slice(MARK_PREFIX.length), {});
    const signal = AbortSignal.timeout(ANSWER_MS);
    await this.#dialAgent()
      .then(() => this.#openControl(signal))
      .catch(() => this.#die());
  }

  add(id: string, resources: Resources): void {
    this.#members.set(id, { resources });
  }

  /** Resolves once the engine has room for an isolate that was added, and will last as long as that may. */
  async prepare(id: string): Promise<void> {
    await (this.#ready = this.#ready.then(() => this.#grow()));
    await writeFile(this.#markOf(id), "");
  }

  /** Absent once it has ended, and until the engine has first spoken of it. */
  usageOf(id: string): Member["usage"] {
    return this.isGone ? undefined : this.#members.get(id)?.usage;
  }

  /** Opens an isolate's channel. Given its resources, the engine makes it. */
  async attach(id: string, resources?: Resources): Promise<Duplex | undefined> {
    if (this.isGone) return undefined;
    const connection = await this.#guest!.network.dial(ENGINE_PORT, undefined, ANSWER_MS);
    const fields = new FieldWriter().string(id);
    connection.cork();
    connection.write(
      frame(EngineFrame.attach, resources ? fields.u32(resources.memoryMiB).u32(resources.diskMiB) : fields),
    );
    // With the channel's greeting.
    setImmediate(() => connection.uncork());
    return connection;
  }

  tellToEnd(id: string): void {
    this.#control?.write(frame(EngineFrame.end, new FieldWriter().string(id)));
  }

  /** An engine that does not end it in time is killed, with all that is in it. */
  async remove(id: string): Promise<void> {
    const member = this.#members.get(id);
    if (!member) return;
    if (this.#control && !this.isGone) {
      const timer = setTimeout(() => this.#die(), ANSWER_MS);
      await new Promise<void>((resolve) => {
        const earlier = member.onEnded;
        member.onEnded = () => (earlier?.(), resolve());
        this.tellToEnd(id);
      });
      clearTimeout(timer);
    }
    await rm(this.#markOf(id), { force: true });
    this.#members.delete(id);
    this.#onChange();
  }

  disconnect(): void {
    this.isGone = true;
    this.#guest?.disconnect();
  }

  async destroy(): Promise<void> {
    await this.#ready.catch(() => undefined);
    this.disconnect();
    await this.#container.destroy();
  }

  #markOf(id: string): string {
    return join(this.#container.folder, MARK_PREFIX + id);
  }

  /** It only grows, and in steps, so that most creates need not wait for it. */
  async #grow(): Promise<void> {
    const all = [...this.#members.values()].map(({ resources }) => resources!);
    const neededMiB = all.reduce((sum, each) => sum + mostMiBOf(each), BASE_MIB);
    const { max } = this.#shared.limits;
    const size = {
      cpuCount: Math.min(max.cpuCount, Math.max(this.#size.cpuCount, all.length + 1)),
      memoryMiB: Math.min(
        max.memoryMiB,
        Math.max(this.#size.memoryMiB, BASE_MIB * Math.ceil(neededMiB / BASE_MIB)),
      ),
    };
    try {
      if (size.cpuCount > this.#size.cpuCount || size.memoryMiB > this.#size.memoryMiB)
        await this.#container.resize(size);
      this.#size = size;
      if (this.#lastsUntil > Date.now() + 1000 * LIFETIME_S) return;
      const lifetimeMs = 1000 * (LIFETIME_S + 3600);
      this.#lastsUntil = Date.now() + lifetimeMs;
      await this.#guest!.setLifetime(lifetimeMs, AbortSignal.timeout(ANSWER_MS));
    } catch (error) {
      this.#die();
      throw error;
    }
  }

  async #start(image: Image, readFiles: () => Promise<EngineFiles>): Promise<void> {
    const { limits } = this.#shared;
    // It keeps only its own files there, and nothing watches an engine's disk grow.
    const resources = { ...limits.default, memoryMiB: BASE_MIB, diskMiB: limits.min.diskMiB };
    const [files] = await Promise.all([readFiles(), this.#container.create({ image, resources })]);
    const guest = await this.#dialAgent();
    const [user, signal] = [image.user, AbortSignal.timeout(START_MS)];
    // Root's, so that the engine cannot change them.
    for (const [name, base64] of Object.entries(files))
      await guest.files.write(
        { user: "root", signal },
        `${FOLDER}/${name}`,
        Readable.from([Buffer.from(base64, "base64")]),
        [],
      );
    const command = { argv: COMMAND, env: {}, user, cwd: "/", stdin: false, description: "" };
    let printed = "";
    for await (const event of (await guest.commands.start(command, { wholeCharacters: false, signal }))
      .events) {
      if (event.type === "output") printed = (printed + String(event.bytes)).slice(-1000);
      if (printed.endsWith("ready\n")) return this.#openControl(signal);
    }
    throw new Error(`the engine exited: ${printed.trim()}`);
  }

  async #dialAgent(): Promise<Guest> {
    const socket = await this.#container.dial();
    if (!socket) throw new Error("the engine's agent exited");
    return (this.#guest = new Guest(socket, () => this.#die()));
  }

  /** Resolves once it has spoken of each isolate that it has. */
  async #openControl(signal: AbortSignal): Promise<void> {
    const control = (this.#control = await this.#guest!.network.dial(ENGINE_PORT, signal));
    const decoder = new FrameDecoder();
    control.write(frame(EngineFrame.control, new FieldWriter()));
    await new Promise<void>((resolve, reject) => {
      const fail = (): void => {
        this.#die();
        reject(new Error("the engine did not answer"));
      };
      const onListed = (): void => {
        signal.removeEventListener("abort", fail);
        resolve();
      };
      signal.addEventListener("abort", fail);
      control.on("end", fail).on("close", fail);
      control.on("data", (bytes: Buffer) => {
        try {
          for (const each of decoder.push(bytes)) this.#receive(each, onListed);
        } catch {
          fail();
        }
      });
    });
  }

  #receive({ type, payload }: Frame, onListed: () => void): void {
    const fields = new FieldReader(payload);
    const id = fields.string();
    const member = this.#members.get(id);
    if (id === "") onListed();
    else if (type === EngineFrame.end) member?.onEnded?.();
    else if (member) member.usage = { cpuMs: fields.u64(), memoryBytes: fields.u64() };
  }

  /** Its isolates' channels close with its agent's, which is how their losses are reported. */
  #die(): void {
    if (this.isGone) return;
    this.disconnect();
    void this.#container.kill().catch(() => undefined);
    for (const { onEnded } of this.#members.values()) onEnded?.();
    this.#onChange();
  }
}
