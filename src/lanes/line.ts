/**
 * The host's end of a line: named pipes that a sandbox's runtime holds open, for reading and writing, all its life.
 * `native/agent/line.h` says how a connection begins on one.
 */
import { randomBytes } from "node:crypto";
import { closeSync, constants, openSync, writeSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import { Duplex } from "node:stream";
import { hasCode } from "../errors.ts";

/** Named as QEMU names a pair of pipes, from the sandbox's point of view. */
export const LINE = { input: "line.in", output: "line.out", bell: "bell.in" } as const;

const NONCE_BYTES = 16;
/** More than an earlier connection can have left on the way. */
const MAX_STALE_BYTES = 16 * 1024 * 1024;

/** Every sandbox's pipe reads into this, in place of a new buffer each time. */
const READ_BUFFER = Buffer.allocUnsafeSlow(256 * 1024);

/** Nothing if no process has the pipe open. */
export function openToWrite(path: string): number | undefined {
  try {
    return openSync(path, constants.O_WRONLY | constants.O_NONBLOCK);
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENXIO")) return undefined;
    throw error;
  }
}

/**
 * The pipes `input` and `output` as one stream, or nothing if their holder is gone. `receive` gets what comes,
 * which is valid only during the call. Without `ref`, they do not keep this process alive.
 */
export function openPipes(
  input: string,
  output: string,
  receive: (bytes: Buffer) => void,
  { ref = true } = {},
): Duplex | undefined {
  let readFd;
  try {
    // First, since a pipe that is opened after its last writer has gone never reports an end.
    readFd = openSync(output, constants.O_RDONLY | constants.O_NONBLOCK);
  } catch (error) {
    if (hasCode(error, "ENOENT")) return undefined;
    throw error;
  }
  const writeFd = openToWrite(input);
  if (writeFd === undefined) {
    closeSync(readFd);
    return undefined;
  }

  const callback = (size: number): boolean => (receive(READ_BUFFER.subarray(0, size)), true);
  const reading = { fd: readFd, readable: true, writable: false, onread: { buffer: READ_BUFFER, callback } };
  const reader = new Socket(reading);
  const writer = new Socket({ fd: writeFd, readable: false, writable: true });
  if (!ref) reader.unref();
  const pipes = new Duplex({
    read: () => undefined,
    writev(chunks, done) {
      writer.cork();
      for (const [index, { chunk }] of chunks.entries())
        writer.write(chunk as Buffer, index === chunks.length - 1 ? done : undefined);
      writer.uncork();
    },
    destroy(_error, done) {
      reader.destroy();
      writer.destroy();
      done(null);
    },
  });
  for (const end of [reader, writer])
    for (const event of ["error", "close"]) end.on(event, () => pipes.destroy());
  return pipes;
}

/** As `Machine.dial`. What is written waits until the agent has answered the bell. */
export function dialLine(folder: string): Duplex | undefined {
  const nonce = randomBytes(NONCE_BYTES);
  let [tail, staleBytes]: [Buffer | undefined, number] = [Buffer.alloc(0), 0];
  let sendFirst: (() => void) | undefined;

  function receive(bytes: Buffer): void {
    if (!tail) return void line.emit("data", bytes);
    const seen = Buffer.concat([tail, bytes]);
    tail = seen.subarray(-NONCE_BYTES);
    // The agent says nothing more until it has been greeted.
    if (tail.equals(nonce)) {
      tail = undefined;
      pipes!.write(nonce);
      sendFirst?.();
    } else if ((staleBytes += bytes.length) > MAX_STALE_BYTES) {
      line.destroy();
    }
  }

  const pipes = openPipes(join(folder, LINE.input), join(folder, LINE.output), receive);
  if (!pipes) return undefined;
  const line = new Duplex({
    read: () => undefined,
    writev(chunks, done) {
      const send = (): void => {
        pipes.cork();
        for (const [index, { chunk }] of chunks.entries())
          pipes.write(chunk as Buffer, index === chunks.length - 1 ? done : undefined);
        pipes.uncork();
      };
      if (tail) sendFirst = send;
      else send();
    },
    destroy: (_error, done) => (pipes.destroy(), done(null)),
  });
  pipes.on("close", () => line.destroy());
  if (ring(join(folder, LINE.bell), nonce)) return line;
  return void line.destroy();
}

function ring(bell: string, nonce: Buffer): boolean {
  const fd = openToWrite(bell);
  if (fd === undefined) return false;
  try {
    return writeSync(fd, nonce) > 0;
  } catch (error) {
    if (hasCode(error, "EAGAIN", "EPIPE")) return false;
    throw error;
  } finally {
    closeSync(fd);
  }
}
