/** The threads in which cells run. A sandbox has one to itself. A thread may then serve another, with a new instance. */
import { readFileSync } from "node:fs";
import { MessageChannel, type MessagePort, Worker } from "node:worker_threads";
import { MIB } from "../lanes/lane.ts";
import { pathBeside } from "./beside.ts";
import { type Answer, type FromThread, type Kit, Slot, type ThreadData, type ToThread } from "./messages.ts";
import { makeKit } from "./realm/kit.ts";
import { PAGE_BYTES, withMemoryLimit } from "./realm/wasm-limits.ts";

const MAX_SPARE = 8;
const MAX_MODULES = 8;
const MS_PER_TICK = 10;

/** For the thread's own work, such as parsing a cell. The sandbox's memory is apart. */
const RESOURCE_LIMITS = { maxOldGenerationSizeMb: 256, maxYoungGenerationSizeMb: 2, stackSizeMb: 16 };

export class Thread {
  readonly slots = new Int32Array(new SharedArrayBuffer(4 * Object.keys(Slot).length));
  /** Given nothing, the thread has died. */
  listener: ((message?: FromThread) => void) | undefined;
  isAlive = true;
  readonly #worker: Worker;
  readonly #answers: MessagePort;
  #statPath: string | undefined;
  #cpuMs = 0;

  constructor(kit: Kit) {
    const { port1, port2 } = new MessageChannel();
    this.#answers = port1;
    this.#worker = new Worker(pathBeside("thread.cjs"), {
      workerData: { kit, slots: this.slots, answers: port2 } satisfies ThreadData,
      transferList: [port2],
      resourceLimits: RESOURCE_LIMITS,
    });
    this.#worker.on("message", (message: FromThread) => {
      if (message.type === "started") this.#statPath = `/proc/self/task/${message.threadId}/stat`;
      else this.listener?.(message);
    });
    this.#worker.on("error", (error) => console.error(error));
    this.#worker.once("exit", () => {
      this.isAlive = false;
      this.listener?.();
    });
  }

  post(message: ToThread): void {
    this.#worker.postMessage(message);
  }

  /** For the call that the thread is waiting on. */
  answer(answer: Answer): void {
    this.#answers.postMessage(answer);
    Atomics.store(this.slots, Slot.hasAnswer, 1);
    Atomics.notify(this.slots, Slot.hasAnswer);
  }

  /** By the kernel's count. */
  cpuMs(): number {
    try {
      const [user, system] = readFileSync(this.#statPath!, "latin1").split(") ")[1]!.split(" ").slice(11);
      this.#cpuMs = MS_PER_TICK * (Number(user) + Number(system));
    } catch {
      // It has not started yet, or has just ended.
    }
    return this.#cpuMs;
  }

  async kill(): Promise<void> {
    this.isAlive = false;
    await this.#worker.terminate();
  }
}

export class Threads {
  readonly #kit: Kit;
  readonly #interpreter: Buffer;
  /** By MiB. An instance's memory cannot grow past what its module declares. */
  readonly #modules = new Map<number, WebAssembly.Module>();
  readonly #spare: Thread[] = [];

  private constructor(kit: Kit, interpreter: Buffer) {
    this.#kit = kit;
    this.#interpreter = interpreter;
  }

  static async open(): Promise<Threads> {
    const interpreter = readFileSync(pathBeside("quickjs.wasm"));
    return new Threads(await makeKit(interpreter), interpreter);
  }

  take(memoryMiB: number): Thread {
    let thread = this.#spare.pop();
    if (!thread?.isAlive) thread = new Thread(this.#kit);
    thread.slots[Slot.memoryBytes] = 0;
    thread.post({ type: "open", module: this.#moduleFor(memoryMiB), memoryMiB });
    // A thread takes most of a tenth of a second to start, which the next isolate need not wait for.
    setImmediate(() => {
      if (this.#spare.length === 0) this.#spare.push(new Thread(this.#kit));
    });
    return thread;
  }

  /** It must not be running a cell. */
  giveBack(thread: Thread): void {
    thread.listener = undefined;
    if (this.#spare.length >= MAX_SPARE) return void thread.kill();
    thread.post({ type: "close" });
    this.#spare.push(thread);
  }

  #moduleFor(memoryMiB: number): WebAssembly.Module {
    if (!this.#modules.has(memoryMiB)) {
      if (this.#modules.size >= MAX_MODULES) this.#modules.clear();
      const { bytes } = withMemoryLimit(this.#interpreter, () => (memoryMiB * MIB) / PAGE_BYTES);
      this.#modules.set(memoryMiB, new WebAssembly.Module(bytes));
    }
    return this.#modules.get(memoryMiB)!;
  }
}
