/** A plain Node HTTP server that writes an upload to a file in its working folder, and serves it back. */
import { createReadStream, createWriteStream } from "node:fs";
import { createServer } from "node:http";
import { pipeline } from "node:stream/promises";
import { serveParent } from "../child-process.ts";

const FILE = "copy";

serveParent(
  createServer((request, response) => {
    const copying =
      request.method === "POST"
        ? pipeline(request, createWriteStream(FILE)).then(() => response.end())
        : pipeline(createReadStream(FILE), response);
    copying.catch(() => response.destroy());
  }),
);
