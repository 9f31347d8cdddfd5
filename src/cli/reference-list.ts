/** The file of `glovebox pull --file`: an image or a template on each line. */
import { invalid } from "../errors.ts";
import { readFrom } from "./file-argument.ts";

const MAX_BYTES = 16 * 1024 * 1024;
const MAX_QUOTED = 80;

export async function readReferences(file: string): Promise<string[]> {
  const name = file === "-" ? "stdin" : file;
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of (await readFrom(file)) as AsyncIterable<Buffer>) {
    if ((size += chunk.length) > MAX_BYTES)
      throw invalid(`${name} is over ${MAX_BYTES / 2 ** 20} MiB. Give a list of images, one on each line.`);
    chunks.push(chunk);
  }
  const bytes = Buffer.concat(chunks);
  // Windows PowerShell's ">" writes UTF-16.
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)];
  return new TextDecoder(encoding)
    .decode(bytes)
    .split(/\r\n?|\n/)
    .flatMap((line, index) => {
      const reference = line.replace(/#.*/s, "").trim();
      if (!/[^!-~]|[,;"']/.test(reference)) return reference || [];
      throw invalid(
        `Line ${index + 1} of ${name}, ${JSON.stringify(reference.slice(0, MAX_QUOTED))}, is not one image or template. Put one on each line, without quotes, and "#" before a comment.`,
      );
    });
}
