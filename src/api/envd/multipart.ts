/** Reads the files of a multipart upload one at a time, holding none of them. */
import { on } from "node:events";
import { type Readable, Transform } from "node:stream";
import { Busboy } from "@fastify/busboy";
import { GloveboxError, messageOf } from "../../errors.ts";

export interface Part {
  /** The whole path that the client gave as the file name. */
  path: string | undefined;
  data: AsyncIterable<Buffer>;
}

const MAX_PARTS = 10_000;

const malformed = (error: unknown): GloveboxError =>
  new GloveboxError("invalid_argument", `The multipart body is malformed: ${messageOf(error)}.`);

/** Yields the parts that are named `file`. Each must be read to its end before the next is asked for. */
export async function* fileParts(body: Readable, contentType: string): AsyncGenerator<Part> {
  let parser;
  try {
    const limits = { parts: MAX_PARTS };
    parser = new Busboy({
      headers: { "content-type": contentType },
      preservePath: true,
      isPartAFile: () => true,
      limits,
    });
  } catch (error) {
    throw malformed(error);
  }
  const fail = (error: unknown): boolean => parser.emit("error", error);
  parser.on("error", () => undefined).on("partsLimit", () => fail(`it has more than ${MAX_PARTS} parts`));
  parser.on("file", (_name, data) => data.on("error", () => undefined));
  let current: Readable | undefined;
  body.on("error", (error) => {
    fail(error);
    current?.destroy(error);
  });

  const parts = on(parser, "file", { close: ["finish"] }) as AsyncIterable<
    [string, Readable, string | undefined]
  >;
  // A small part never fills its stream, so the parser alone would take in the whole body at once.
  let waitingParts = 0;
  let letThrough: (() => void) | undefined;
  const gate = new Transform({
    transform(chunk: Buffer, _encoding, done) {
      if (waitingParts === 0) done(null, chunk);
      else letThrough = () => done(null, chunk);
    },
  });
  parser.on("file", () => waitingParts++);
  body.pipe(gate).pipe(parser);
  try {
    for await (const [name, data, filename] of parts) {
      current = data;
      if (--waitingParts === 0) {
        const resume = letThrough;
        letThrough = undefined;
        resume?.();
      }
      // Browsers and the SDKs escape these three, and nothing else.
      const path = filename?.replace(/%22|%0D|%0A/g, decodeURIComponent);
      if (name === "file") yield { path, data: checked(data) };
      else data.resume();
    }
  } catch (error) {
    throw malformed(error);
  } finally {
    body.unpipe(gate);
  }
}

async function* checked(data: Readable): AsyncGenerator<Buffer> {
  try {
    yield* data;
  } catch (error) {
    throw malformed(error);
  }
}
