/** `POST /files` and `POST /files/compose`. */
import { posix } from "node:path";
import type { Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { z } from "zod";
import { hasCode, invalid } from "../../errors.ts";
import type { Entry } from "../../guest/entry.ts";
import { cleanPath } from "../../guest/paths.ts";
import { newId } from "../../ids.ts";
import { validate } from "../errors.ts";
import { chunksOf, header, parseJson, readBody, sendJson } from "../http.ts";
import { type Call, recorded } from "./call.ts";
import { metadataField } from "./entries.ts";
import { fileParts } from "./multipart.ts";

const METADATA_HEADER = "x-metadata-";
/** A file's attributes share one 4 KiB block of its file system, and each has this much overhead there. */
const [MAX_METADATA_BYTES, ATTRIBUTE_OVERHEAD_BYTES] = [4032, 28];

interface Written {
  name: string;
  type: "file";
  path: string;
  metadata: Record<string, string> | undefined;
}

function written(path: string, metadata: Entry["metadata"] = []): Written {
  return { name: posix.basename(path), type: "file", path, metadata: metadataField(metadata) };
}

function metadataOf({ request }: Call): Entry["metadata"] {
  const metadata = Object.entries(request.headers)
    .filter(([name]) => name.startsWith(METADATA_HEADER))
    .map(([name, value]): [string, string] => [name.slice(METADATA_HEADER.length), String(value)]);
  if (metadata.some(([key]) => key.length === 0 || key.length > 246))
    throw invalid("A metadata key has 1 to 246 characters.");
  const size = metadata.reduce(
    (sum, pair) => sum + Buffer.byteLength(pair.join("")) + ATTRIBUTE_OVERHEAD_BYTES,
    0,
  );
  if (size > MAX_METADATA_BYTES)
    throw invalid("A file's metadata must fit in 4 KiB. Put the rest in a file.");
  return metadata;
}

function decodedBody({ request }: Call): Readable {
  const encoding = header(request, "content-encoding")?.toLowerCase() ?? "identity";
  if (encoding === "identity") return request;
  if (encoding !== "gzip")
    throw invalid(`Content-Encoding "${encoding}" is not supported. Use gzip, or none.`);
  const gunzip = createGunzip({ chunkSize: 64 * 1024 }).on("error", () => undefined);
  return request.on("error", (error) => gunzip.destroy(error)).pipe(gunzip);
}

export async function upload(call: Call): Promise<void> {
  sendJson(call.response, 200, await receiveFiles(call));
}

/** Writes at least one file, and only one if the query has its path. */
export async function receiveFiles(call: Call): Promise<Written[]> {
  const { request, guest } = call;
  const metadata = metadataOf(call);
  const contentType = header(request, "content-type") ?? "";
  const queryPath = call.query.get("path") || undefined;
  const body = decodedBody(call);
  const isMultipart = contentType.toLowerCase().startsWith("multipart/");

  const results = new Map<string, Written>();
  try {
    for await (const part of isMultipart
      ? fileParts(body, contentType)
      : [{ path: undefined, data: chunksOf(body) }]) {
      const path = queryPath ?? part.path;
      if (!path) throw invalid("The upload has no path. Give one in the query, or as the part's file name.");
      if (results.has(cleanPath(path)))
        throw invalid(`The upload has more than one file for "${path}". Send each once.`);
      results.set(
        cleanPath(path),
        written(
          await recorded(call, "file.written", { path }, guest.files.write(call, path, part.data, metadata)),
          metadata,
        ),
      );
    }
  } catch (error) {
    throw hasCode(error, "Z_DATA_ERROR", "Z_BUF_ERROR")
      ? invalid("The body is not whole, valid gzip.")
      : error;
  }
  if (results.size === 0) throw invalid('The upload has no file. Send each in a part named "file".');
  return [...results.values()];
}

const Composition = z.object({
  source_paths: z.array(z.string().min(1)).min(1).max(10_000),
  destination: z.string().min(1),
  username: z.string().optional(),
});

/** Joins files that were uploaded in pieces. Nothing is replaced or removed until the whole is written. */
export async function compose(call: Call): Promise<void> {
  const { files } = call.guest;
  const fields = validate(Composition, parseJson(await readBody(call.request, 2 ** 20)));
  const caller = { user: fields.username || call.user, signal: call.signal };
  const sources = [];
  for (const source of fields.source_paths) sources.push((await files.stat(caller, source)).path);

  const draft = posix.join(posix.dirname(cleanPath(fields.destination)), newId(".compose-"));
  const contents = async function* (): AsyncGenerator<Buffer> {
    for (const source of fields.source_paths) yield* (await files.read(caller, source)).chunks;
  };
  try {
    await files.write(caller, draft, contents(), []);
    const { path } = await recorded(
      { ...call, ...caller },
      "file.written",
      { path: fields.destination },
      files.move(caller, draft, fields.destination),
    );
    for (const source of sources)
      if (source !== path)
        await recorded(
          { ...call, ...caller },
          "file.removed",
          { path: source },
          files.remove(caller, source),
        );
    sendJson(call.response, 200, written(path));
  } catch (error) {
    await files.remove({ user: caller.user }, draft);
    throw error;
  }
}
