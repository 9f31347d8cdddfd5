/** The engine: one process, in a container of its own, that is the agent of many isolates of one team. */
import { createServer, type Socket } from "node:net";
import { FieldReader, FieldWriter } from "../guest/fields.ts";
import { type Frame, FrameDecoder } from "../guest/frames.ts";
import { ENGINE_PORT, EngineFrame, frame } from "../lanes/isolate/protocol.ts";
import { Isolate, ORPHAN_MS } from "./isolate.ts";
import { Threads } from "./threads.ts";

const REPORT_MS = 1000;

function serve(threads: Threads): void {
  const isolates = new Map<string, Isolate>();
  const closing = new Map<string, Promise<void>>();
  const reported = new WeakMap<Isolate, string>();
  let control: Socket | undefined;
  let neededAt = performance.now();

  function tell(type: number, fields: FieldWriter): void {
    control?.write(frame(type, fields));
  }

  function report(id: string): void {
    const isolate = isolates.get(id);
    if (!isolate) return;
    const { cpuMs, memoryBytes } = isolate.usage();
    if (reported.get(isolate) === `${cpuMs} ${memoryBytes}`) return;
    reported.set(isolate, `${cpuMs} ${memoryBytes}`);
    tell(EngineFrame.usage, new FieldWriter().string(id).u64(cpuMs).u64(memoryBytes));
  }

  async function end(id: string): Promise<void> {
    const isolate = isolates.get(id);
    isolates.delete(id);
    if (isolate) closing.set(id, isolate.close());
    await closing.get(id);
    closing.delete(id);
    tell(EngineFrame.end, new FieldWriter().string(id));
  }

  function takeControl(socket: Socket): (frame: Frame) => void {
    control?.destroy();
    control = socket;
    for (const [id, isolate] of isolates) {
      reported.delete(isolate);
      report(id);
    }
    // An empty id ends the list.
    tell(EngineFrame.usage, new FieldWriter().string("").u64(0).u64(0));
    return ({ payload }) => void end(new FieldReader(payload).string());
  }

  function attach(socket: Socket, fields: FieldReader): (frame: Frame) => void {
    const id = fields.string();
    if (!fields.isEmpty) {
      const limits = { memoryMiB: fields.u32(), diskMiB: fields.u32() };
      const hooks = { onCellEnd: () => report(id), onExpiry: () => void end(id) };
      isolates.set(id, new Isolate(threads, limits, hooks));
    }
    return isolates.get(id)?.connect(socket) ?? (() => socket.destroy());
  }

  const server = createServer({ noDelay: true }, (socket) => {
    const decoder = new FrameDecoder();
    let receive: ((frame: Frame) => void) | undefined;
    socket.on("error", () => undefined);
    socket.on("data", (bytes: Buffer) => {
      for (const frame of decoder.push(bytes)) {
        if (receive) receive(frame);
        else if (frame.type === EngineFrame.control) receive = takeControl(socket);
        else receive = attach(socket, new FieldReader(frame.payload));
      }
    });
  });
  server.listen(ENGINE_PORT, "127.0.0.1", () => console.log("ready"));

  setInterval(() => {
    for (const id of isolates.keys()) report(id);
    if (isolates.size > 0 || control?.destroyed === false) neededAt = performance.now();
    else if (performance.now() - neededAt > ORPHAN_MS) process.exit();
  }, REPORT_MS);
}

// One sandbox's broken connection must not end the others.
for (const event of ["uncaughtException", "unhandledRejection"])
  process.on(event, (error) => console.error(error));
void Threads.open().then(serve, (error: unknown) => {
  console.error(error);
  process.exit(1);
});
