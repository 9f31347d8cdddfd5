/** Undoes gzip or zstd, as the first bytes call for. Media types are often wrong about it. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Readable, Writable } from "node:stream";
import { createGunzip } from "node:zlib";
import { GloveboxError, invalid, messageOf } from "../errors.ts";

const MAGIC_BYTES = 4;
const GZIP = /^1f8b08/;
/** A frame of data, or one that is to be skipped. */
const ZSTD = /^(28b52ffd|5.2a4d18)/;
/** What `zstd --ultra -22` and `zstd --long` need. A frame can ask for terabytes. */
const MAX_WINDOW = "128MiB";
const CHUNK_BYTES = 256 * 1024;
const NOBODY = "65534";
const NO_SUCH_PROGRAM = 127;

interface Decoder {
  input: Writable;
  /** Fails if the data is damaged. */
  output: AsyncIterable<Buffer>;
  stop(): void;
}

/**
 * Plain bytes pass as they are. It ends only once `bytes` has, and a failure of `bytes` is passed on unchanged.
 * Damaged data fails with `invalid_argument`.
 */
export async function* decompressed(bytes: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const source = bytes[Symbol.asyncIterator]();
  try {
    let head = Buffer.alloc(0);
    while (head.length < MAGIC_BYTES) {
      const next = await source.next();
      if (next.done) break;
      head = Buffer.concat([head, next.value]);
    }
    async function* whole(): AsyncGenerator<Buffer> {
      if (head.length > 0) yield head;
      for (let next = await source.next(); !next.done; next = await source.next()) yield next.value;
    }
    const magic = head.toString("hex", 0, MAGIC_BYTES);
    if (GZIP.test(magic)) yield* decode(whole(), gzip());
    else if (ZSTD.test(magic)) yield* decode(whole(), zstd());
    else yield* whole();
  } finally {
    // Not awaited, since a source that has stalled would answer only with its next bytes.
    source.return?.().catch(() => undefined);
  }
}

async function* decode(bytes: AsyncIterable<Buffer>, decoder: Decoder): AsyncGenerator<Buffer> {
  const { input, output } = decoder;
  let isOver = false;
  let failure: { error: unknown } | undefined;
  // The output reports it.
  input.on("error", () => undefined);
  const feed = async (): Promise<void> => {
    for await (const chunk of bytes) {
      if (isOver) return;
      // gzip's data may end before its file does, and the rest must still be read to be verified.
      if (!input.destroyed && !input.write(chunk)) await drained(input);
    }
    input.end();
  };
  const feeding = feed().catch((error: unknown) => {
    failure = { error };
    decoder.stop();
  });
  try {
    yield* output;
    await feeding;
  } catch (error) {
    failure ??= { error };
  } finally {
    isOver = true;
    decoder.stop();
  }
  if (failure) throw failure.error;
}

function drained(stream: Writable): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => {
      stream.off("drain", done).off("close", done);
      resolve();
    };
    stream.on("drain", done).on("close", done);
  });
}

function gzip(): Decoder {
  const stream = createGunzip({ chunkSize: CHUNK_BYTES });
  async function* output(): AsyncGenerator<Buffer> {
    try {
      yield* stream;
    } catch (error) {
      throw damaged("gzip", messageOf(error));
    }
  }
  return { input: stream, output: output(), stop: () => stream.destroy() };
}

function zstd(): Decoder {
  const unprivileged =
    process.getuid!() === 0 ? ["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"] : [];
  const command = ["zstd", "--decompress", "--stdout", "--quiet", `--memory=${MAX_WINDOW}`];
  const child = spawn(
    "setpriv",
    [...unprivileged, "--no-new-privs", "--pdeathsig", "KILL", "--", ...command],
    {
      env: { PATH: process.env.PATH },
      cwd: "/",
    },
  );
  let complaint = "";
  child.stderr.on("data", (bytes: Buffer) => (complaint ||= bytes.toString().trim().split("\n")[0]!));
  const exit = once(child, "close").catch((error: unknown) => [(complaint = messageOf(error))]);
  async function* output(stdout: Readable): AsyncGenerator<Buffer> {
    yield* stdout;
    const [status] = await exit;
    if (status === 0) return;
    if (status === NO_SUCH_PROGRAM)
      throw new GloveboxError("misconfigured", 'zstd is not installed on the server. Run "glovebox setup".');
    if (status !== 1) throw new Error(`zstd could not run to its end. ${complaint}`);
    if (complaint.includes("too much memory"))
      throw invalid(
        `The zstd data needs a window of over ${MAX_WINDOW}. Compress it with --long=27 or less.`,
      );
    throw damaged("zstd", complaint.replace(/^.*?stdin\*\\ ?: /, "").trim());
  }
  const stop = (): void => {
    child.kill("SIGKILL");
    child.stdin.destroy();
  };
  return { input: child.stdin, output: output(child.stdout), stop };
}

function damaged(format: string, reason: string): GloveboxError {
  return invalid(`The ${format} data is damaged or cut short (${reason}).`);
}
