/** What each route under `/volumecontent/{volumeID}` takes, does and answers. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { type RouteConfig, z } from "@hono/zod-openapi";
import { GloveboxError } from "../../errors.ts";
import type { VolumeFiles } from "../../guest/volume-files.ts";
import type { Mount } from "../../lanes/lane.ts";
import { whileHostHasRoom } from "../../volumes/content-room.ts";
import { validate } from "../errors.ts";
import { chunksOf, header, parseJson, readBody, send, sendJson } from "../http.ts";
import { body, json } from "../rest/route.ts";
import { AtPath, Attributes, Listing, Making, Stat, statOf } from "./schemas.ts";

const MAX_JSON_BYTES = 1024 * 1024;

export interface Call {
  request: IncomingMessage;
  response: ServerResponse;
  signal: AbortSignal;
  files: VolumeFiles;
  mount: Mount;
}

export interface Route<Query extends z.ZodObject = z.ZodObject> extends Pick<
  RouteConfig,
  "method" | "responses"
> {
  /** The last part of its address. */
  name: "path" | "dir" | "file";
  summary: string;
  query: Query;
  body?: NonNullable<RouteConfig["request"]>["body"];
  serve(query: z.infer<Query>, call: Call): Promise<void>;
}

const BYTES = {
  content: { "application/octet-stream": { schema: z.string().openapi({ format: "binary" }) } },
  description: "The file's bytes.",
};

const route = <Query extends z.ZodObject>(definition: Route<Query>): Route => definition;

export const ROUTES = [
  route({
    method: "get",
    name: "path",
    summary: "Describe a file, directory or link in a volume",
    query: AtPath,
    responses: { 200: json(Stat, "The entry.") },
    serve: async ({ path }, { files, response }) => sendJson(response, 200, statOf(await files.stat(path))),
  }),
  route({
    method: "patch",
    name: "path",
    summary: "Change an owner or a mode in a volume",
    query: AtPath,
    body: body(Attributes),
    responses: { 200: json(Stat, "The entry.") },
    async serve({ path }, { files, request, response }) {
      const { uid, gid, mode } = validate(Attributes, parseJson(await readBody(request, MAX_JSON_BYTES)));
      const attributes = { uid: uid ?? undefined, gid: gid ?? undefined, mode: mode ?? undefined };
      sendJson(response, 200, statOf(await files.change(path, attributes)));
    },
  }),
  route({
    method: "delete",
    name: "path",
    summary: "Remove a file, or a directory with all that is in it, from a volume",
    query: AtPath,
    responses: { 204: { description: "It is gone." } },
    async serve({ path }, { files, response }) {
      await files.remove(path);
      response.writeHead(204).end();
    },
  }),
  route({
    method: "get",
    name: "dir",
    summary: "List a directory in a volume, depth first and in name order",
    query: Listing,
    responses: { 200: json(z.array(Stat), "The entries.") },
    serve: list,
  }),
  route({
    method: "post",
    name: "dir",
    summary: "Make a directory in a volume. With force, make its parents too",
    query: Making,
    responses: { 201: json(Stat, "The directory.") },
    serve: async ({ path, ...making }, { files, response }) =>
      sendJson(response, 201, statOf(await files.makeFolder(path, making))),
  }),
  route({
    method: "get",
    name: "file",
    summary: "Read a file in a volume",
    query: AtPath,
    responses: { 200: BYTES },
    serve: read,
  }),
  route({
    method: "put",
    name: "file",
    summary: "Write a file in a volume, whole or not at all. With force, replace one that is there",
    query: Making,
    body: BYTES,
    responses: { 201: json(Stat, "The file.") },
    serve: write,
  }),
];

/** The head waits for the first batch, so that a missing folder still gets its status. */
async function list(
  { path, depth = 1 }: z.infer<typeof Listing>,
  { files, response, signal }: Call,
): Promise<void> {
  for await (const entries of files.list(path, depth)) {
    if (entries.length === 0) continue;
    const separator = response.headersSent ? "," : "[";
    if (!response.headersSent) response.writeHead(200, { "content-type": "application/json" });
    await send(response, separator + JSON.stringify(entries.map(statOf)).slice(1, -1), signal);
  }
  if (response.headersSent) response.end("]");
  else sendJson(response, 200, []);
}

/** What a sandbox appends meanwhile is left out. */
async function read({ path }: z.infer<typeof AtPath>, { files, response, signal }: Call): Promise<void> {
  const { size, chunks } = await files.read(path);
  response.writeHead(200, {
    "content-type": "application/octet-stream",
    "content-length": size,
    "x-content-type-options": "nosniff",
  });
  let left = size;
  for await (const chunk of chunks) {
    await send(response, chunk.subarray(0, left), signal);
    left -= chunk.length;
    if (left <= 0) break;
  }
  if (left > 0) response.destroy();
  else response.end();
}

async function write(
  { path, ...making }: z.infer<typeof Making>,
  { files, mount, request, response }: Call,
): Promise<void> {
  const encoding = header(request, "content-encoding") ?? "identity";
  if (encoding.toLowerCase() !== "identity")
    throw new GloveboxError(
      "invalid_argument",
      `Content-Encoding "${encoding}" is not supported. Send the plain bytes.`,
    );
  const entry = await files.write(path, whileHostHasRoom(mount, chunksOf(request)), making);
  sendJson(response, 201, statOf(entry));
}
