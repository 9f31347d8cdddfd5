/** Reads and writes exported snapshots as docs/storage.md describes them, with none of the server's code. */
import { createHash } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { pack } from "tar-stream";

type Header = Parameters<ReturnType<typeof pack>["entry"]>[0];

export type Entry = Header & { content?: string };

export function framed(firstLine: string, sections: Buffer[]): Buffer {
  let link = Buffer.from(firstLine);
  const parts: Buffer[] = [link];
  for (const section of sections) {
    for (let at = 0; at < section.length; at += 2 ** 20) {
      const [length, frame] = [Buffer.alloc(4), section.subarray(at, at + 2 ** 20)];
      length.writeUInt32BE(frame.length);
      parts.push(length, frame);
    }
    link = createHash("sha256").update(link).update(section).digest();
    parts.push(Buffer.alloc(4), link);
  }
  return Buffer.concat(parts);
}

export function sectionsOf(file: Buffer): Buffer[] {
  const sections: Buffer[] = [];
  for (let at = file.indexOf("\n") + 1; at < file.length; at += 4 + 32) {
    const frames: Buffer[] = [];
    for (let size; (size = file.readUInt32BE(at)) > 0; at += 4 + size)
      frames.push(file.subarray(at + 4, at + 4 + size));
    sections.push(Buffer.concat(frames));
  }
  return sections;
}

export function manifestOf(file: Buffer) {
  return JSON.parse(sectionsOf(file)[0]!.toString());
}

export function snapshotFile(manifest: object, layers: Buffer[]): Buffer {
  return framed("glovebox snapshot 1\n", [Buffer.from(JSON.stringify(manifest)), ...layers]);
}

export function tarOf(...entries: Entry[]): Promise<Buffer> {
  const tar = pack();
  for (const { content = "", ...header } of entries) tar.entry(header, content);
  tar.finalize();
  return buffer(tar);
}

export function withByteFlipped(file: Buffer, at: number): Buffer {
  const copy = Buffer.from(file);
  copy[at]! ^= 1;
  return copy;
}

/** Makes the first header say that a name of 1 GiB follows. */
export function withHugeName(tar: Buffer): Buffer {
  const copy = Buffer.from(tar);
  copy.write((2 ** 30).toString(8), 124);
  copy.write("        L", 148);
  const checksum = copy.subarray(0, 512).reduce((sum, byte) => sum + byte, 0);
  copy.write(`${checksum.toString(8).padStart(6, "0")}\0`, 148);
  return copy;
}
