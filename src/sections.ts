/**
 * The framing of exported snapshots and of backups, whose parts' sizes are not known ahead.
 * A line names the format and its version, and sections follow. A section is frames, each a 32-bit big-endian
 * length and that many bytes, then an empty frame, then a SHA-256. That covers the digest before it (or the first
 * line) and the section's bytes, so no section can be dropped or moved unnoticed.
 */
import { createHash } from "node:crypto";
import { type GloveboxError, invalid } from "./errors.ts";

const MAX_FRAME_BYTES = 1024 * 1024;
const MAX_LINE_BYTES = 32;
const DIGEST_BYTES = 32;

export interface Format {
  name: "snapshot" | "backup";
  version: number;
}

export type Section = AsyncIterable<Buffer> | Iterable<Buffer>;

function firstLine({ name, version }: Format): Buffer {
  return Buffer.from(`glovebox ${name} ${version}\n`);
}

function lengthOf(frame: Buffer): Buffer {
  const length = Buffer.alloc(4);
  length.writeUInt32BE(frame.length);
  return length;
}

export async function* writeSections(format: Format, sections: Iterable<Section>): AsyncGenerator<Buffer> {
  let link = firstLine(format);
  yield link;
  for (const section of sections) {
    const hash = createHash("sha256").update(link);
    for await (const bytes of section) {
      hash.update(bytes);
      for (let at = 0; at < bytes.length; at += MAX_FRAME_BYTES) {
        const frame = bytes.subarray(at, at + MAX_FRAME_BYTES);
        yield* [lengthOf(frame), frame];
      }
    }
    link = hash.digest();
    yield Buffer.concat([Buffer.alloc(4), link]);
  }
}

/** Trusts nothing that it reads. A `label` names a section in errors, as in "its manifest". */
export class SectionReader {
  readonly #source: AsyncIterator<Buffer>;
  readonly #format: Format;
  #unread: Buffer = Buffer.alloc(0);
  #link: Buffer;

  constructor(source: AsyncIterable<Buffer>, format: Format) {
    this.#source = source[Symbol.asyncIterator]();
    this.#format = format;
    this.#link = firstLine(format);
  }

  /** Call first. Reads the first line and the first section, which is JSON. */
  async manifest(maxBytes: number): Promise<unknown> {
    await this.#checkFirstLine();
    const parts: Buffer[] = [];
    let size = 0;
    for await (const bytes of this.section("its manifest")) {
      if ((size += bytes.length) > maxBytes)
        throw invalid(`The file's manifest is over the limit of ${maxBytes / 2 ** 20} MiB.`);
      parts.push(Buffer.from(bytes));
    }
    try {
      return JSON.parse(Buffer.concat(parts).toString());
    } catch {
      throw invalid("The file's manifest is not JSON.");
    }
  }

  /** Its bytes are known to be right only once it has ended without an error. */
  async *section(label: string): AsyncGenerator<Buffer> {
    const hash = createHash("sha256").update(this.#link);
    for (let left; (left = (await this.#exactly(4, label)).readUInt32BE()) > 0;) {
      if (left > MAX_FRAME_BYTES) throw damaged(`${label} has a frame of an impossible length`);
      while (left > 0) {
        const bytes = await this.#upTo(left, label);
        left -= bytes.length;
        hash.update(bytes);
        yield bytes;
      }
    }
    this.#link = hash.digest();
    if (!this.#link.equals(await this.#exactly(DIGEST_BYTES, label)))
      throw damaged(`${label} does not match its SHA-256`);
  }

  async skip(label: string): Promise<void> {
    for (const section = this.section(label); !(await section.next()).done;);
  }

  async end(): Promise<void> {
    if (await this.#hasMore()) throw damaged("more follows its last section");
  }

  /** Reads on until the source ends or fails. */
  async discardRest(): Promise<void> {
    while (await this.#hasMore().catch(() => false)) this.#unread = Buffer.alloc(0);
  }

  async #checkFirstLine(): Promise<void> {
    const { name, version } = this.#format;
    let line = "";
    while (line.length < MAX_LINE_BYTES && !line.endsWith("\n") && (await this.#hasMore()))
      line += (await this.#upTo(1, "its first line")).toString("latin1");
    const [, foundName, foundVersion] = /^glovebox (snapshot|backup) ([1-9]\d*)\n$/.exec(line) ?? [];
    if (foundName === undefined) {
      throw invalid(
        line === ""
          ? "The file is empty."
          : `The file is not a Glovebox ${name}. If it is compressed, decompress it first.`,
      );
    }
    if (foundName !== name) {
      const command = foundName === "backup" ? "restore" : "snapshot import";
      throw invalid(`The file is a ${foundName}, not a ${name}. "glovebox ${command}" reads it.`);
    }
    if (Number(foundVersion) !== version) {
      throw invalid(
        `The file has format version ${foundVersion}, and this Glovebox reads version ${version}. Upgrade Glovebox.`,
      );
    }
  }

  async #hasMore(): Promise<boolean> {
    while (this.#unread.length === 0) {
      const next = await this.#source.next();
      if (next.done) return false;
      this.#unread = next.value;
    }
    return true;
  }

  async #upTo(size: number, label: string): Promise<Buffer> {
    if (!(await this.#hasMore())) throw invalid(`The file is cut short: it ends in ${label}. Copy it again.`);
    const bytes = this.#unread.subarray(0, size);
    this.#unread = this.#unread.subarray(bytes.length);
    return bytes;
  }

  async #exactly(size: number, label: string): Promise<Buffer> {
    const bytes = Buffer.alloc(size);
    for (let at = 0; at < size;) at += (await this.#upTo(size - at, label)).copy(bytes, at);
    return bytes;
  }
}

function damaged(how: string): GloveboxError {
  return invalid(`The file is damaged or was altered: ${how}. Copy it again.`);
}
