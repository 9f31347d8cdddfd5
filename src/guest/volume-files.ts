/** File operations in a volume that a sandbox has mounted. The agent makes the volume their root. */
import { constants } from "node:fs";
import { posix } from "node:path";
import { parseTime } from "./entry.ts";
import { errno, explainFailure, type Explanations } from "./failures.ts";
import { type FieldReader, FieldWriter } from "./fields.ts";
import {
  checkNamesFile,
  download,
  type Download,
  type FileStreams,
  readBatches,
  type StreamKind,
  upload,
} from "./file-streams.ts";
import { Failure, Operation, ProtocolError } from "./protocol.ts";
import type { Stream } from "./stream.ts";

/** The ids are those that a sandbox sees. */
export interface Attributes {
  uid?: number | undefined;
  gid?: number | undefined;
  /** Permission bits. */
  mode?: number | undefined;
}

export interface Making extends Attributes {
  force: boolean;
}

/** A link is described itself, not what it leads to. */
export interface VolumeEntry {
  /** From the volume's root. */
  path: string;
  type: "file" | "directory" | "symlink" | "unknown";
  mode: number;
  uid: number;
  gid: number;
  size: number;
  accessedAt: Date;
  modifiedAt: Date;
  changedAt: Date;
  /** Empty unless it is a link. */
  target: string;
}

export interface VolumeCaller {
  signal?: AbortSignal | undefined;
  /** For failures that mean something else in this kind of volume. */
  explanations?: Explanations | undefined;
}

const NOT_GIVEN = 0xffff_ffff;
/** Linux's limit, and the slash that a listing of the root adds. */
const MAX_PATH_LENGTH = 4097;

const TYPES: Record<number, VolumeEntry["type"]> = {
  [constants.S_IFREG]: "file",
  [constants.S_IFDIR]: "directory",
  [constants.S_IFLNK]: "symlink",
};

const IN_A_VOLUME: Explanations = {
  [errno.ENOSPC]: ["disk_full", "the volume is full. Remove files, or create a volume with a larger sizeMB"],
  [errno.EFBIG]: ["too_large", "the volume cannot hold a file so large"],
  [errno.EBUSY]: ["invalid_argument", "it is the volume's root. Remove what is in it, or delete the volume"],
  [errno.EROFS]: ["permission_denied", "the volume is read-only"],
  [errno.EIO]: ["internal", "the volume's storage failed. Check its bucket, or the host's disk"],
  [errno.ENOTCONN]: ["internal", "the volume's mount was lost. Try again"],
  [errno.EAGAIN]: ["limit_reached", "too many calls are under way in the volume. Send fewer at once"],
  [errno.ENOMEM]: ["limit_reached", "too many calls are under way in the volume. Send fewer at once"],
  [Failure.isLink]: ["invalid_argument", "it is a symbolic link, which has no mode. Change its target"],
};

const MUST_EXIST: Explanations = { [errno.ENOTDIR]: ["not_found", "a part of the path is not a directory"] };

export class VolumeFiles {
  readonly #streams: FileStreams;
  readonly #mountPoint: string;
  readonly #caller: VolumeCaller;

  constructor(streams: FileStreams, mountPoint: string, caller: VolumeCaller) {
    this.#streams = streams;
    this.#mountPoint = mountPoint;
    this.#caller = caller;
  }

  async stat(path: string): Promise<VolumeEntry> {
    const fields = this.#request(Operation.volumeStat, path);
    return (await this.#open("brief", fields, `inspect "${path}"`, MUST_EXIST)).result(parseEntry);
  }

  /** Yields batches, depth first and in name order. */
  async *list(path: string, depth: number): AsyncGenerator<VolumeEntry[]> {
    const fields = this.#request(Operation.volumeList, path).u32(depth);
    yield* readBatches(await this.#open("read", fields, `list "${path}"`), parseEntry);
  }

  /** `force` makes the parents, and accepts a folder that is there. */
  async makeFolder(path: string, making: Making): Promise<VolumeEntry> {
    const fields = withAttributes(this.#request(Operation.volumeMakeFolder, path).u8(making.force), making);
    const stream = await this.#open("brief", fields, `make the directory "${path}"`, {
      [errno.ENOENT]: ["not_found", "its parent does not exist. Set force to make the parents"],
    });
    return stream.result(parseEntry);
  }

  async change(path: string, attributes: Attributes): Promise<VolumeEntry> {
    const fields = withAttributes(this.#request(Operation.volumeChange, path), attributes);
    return (await this.#open("brief", fields, `change "${path}"`, MUST_EXIST)).result(parseEntry);
  }

  /** With all that is in it. */
  async remove(path: string): Promise<void> {
    const fields = this.#request(Operation.volumeRemove, path);
    await (await this.#open("brief", fields, `remove "${path}"`, MUST_EXIST)).result(() => undefined);
  }

  async read(path: string): Promise<Download> {
    const fields = this.#request(Operation.volumeRead, path).u64(0).u64(Number.MAX_SAFE_INTEGER);
    return download(await this.#open("read", fields, `read "${path}"`, MUST_EXIST));
  }

  /** The file appears whole or not at all. `force` replaces one that is there. */
  async write(path: string, data: AsyncIterable<Buffer>, making: Making): Promise<VolumeEntry> {
    checkNamesFile(path);
    const fields = withAttributes(this.#request(Operation.volumeWrite, path).u8(making.force), making);
    const stream = await this.#open("write", fields, `write "${path}"`, {
      [errno.EEXIST]: ["already_exists", "it already exists. Set force to replace it"],
    });
    return upload(stream, data, parseEntry);
  }

  #request(operation: number, path: string): FieldWriter {
    return new FieldWriter().u8(operation).string(this.#mountPoint).string(posix.resolve("/", path));
  }

  #open(kind: StreamKind, fields: FieldWriter, action: string, special?: Explanations): Promise<Stream> {
    const { signal, explanations } = this.#caller;
    const explain = explainFailure(action, undefined, { ...IN_A_VOLUME, ...explanations, ...special });
    return this.#streams.open(kind, fields, { explain, signal });
  }
}

function withAttributes(fields: FieldWriter, { uid, gid, mode }: Attributes): FieldWriter {
  return fields
    .u32(uid ?? NOT_GIVEN)
    .u32(gid ?? NOT_GIVEN)
    .u32(mode ?? NOT_GIVEN);
}

function parsePath(fields: FieldReader): string {
  const path = fields.string();
  if (path.length > MAX_PATH_LENGTH) throw new ProtocolError("a path is too long");
  return path;
}

function parseEntry(fields: FieldReader): VolumeEntry {
  const [path, mode] = [posix.resolve("/", parsePath(fields)), fields.u32()];
  return {
    path,
    type: TYPES[mode & constants.S_IFMT] ?? "unknown",
    mode: mode & 0o7777,
    uid: fields.u32(),
    gid: fields.u32(),
    size: fields.u64(),
    accessedAt: parseTime(fields),
    modifiedAt: parseTime(fields),
    changedAt: parseTime(fields),
    target: parsePath(fields),
  };
}
