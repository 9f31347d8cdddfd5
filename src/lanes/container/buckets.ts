/** Mounts a bucket with s3fs, which runs on the host in a jail whose only way out is the server's socket. */
import { execFile } from "node:child_process";
import { accessSync, constants, existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { GloveboxError, messageOf } from "../../errors.ts";
import { IDS_PER_SANDBOX } from "../id-ranges.ts";
import { MOUNTED_BUCKET } from "../lane.ts";
import { ownProgram } from "../programs.ts";
import type { Step } from "../steps.ts";
import { DISK, STAGE, USER_NAMESPACE } from "./stage.ts";

/** The jail has only the system's libraries, so it takes only the system's s3fs. */
const S3FS = "/usr/bin/s3fs";
const LIBRARY_FOLDERS = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
const SYSTEM_FILES = ["/etc/ld.so.cache", "/etc/mime.types"];
const SANDBOX_USER = 1000;

const [PART_MIB, PARTS_AT_ONCE] = [8, 4];
/** s3fs does not start unless its disk has room for the parts that it may send at once, and one to spare. */
const NEEDED_MIB = PART_MIB * (PARTS_AT_ONCE + 1);

const OPTIONS = [
  "url=http://127.0.0.1",
  "use_path_request_style",
  "sigv4",
  "listobjectsv2",
  // This makes libfuse ask fusermount for the device, and the jail's has it open already.
  "auto_unmount",
  "allow_other",
  `uid=${SANDBOX_USER}`,
  `gid=${SANDBOX_USER}`,
  // Objects that other programs made have no mode.
  "complement_stat",
  "stat_cache_expire=1",
  "max_stat_cache_size=10000",
  `multipart_size=${PART_MIB}`,
  `parallel_count=${PARTS_AT_ONCE}`,
  // Newer versions would otherwise fail even reads once nine tenths of the disk are used.
  `ensure_diskfree=${PART_MIB}`,
  "retries=2",
];

export interface BucketHost {
  /** Those that this version of s3fs needs. */
  options: string[];
  spawnerProgram: string;
}

interface BucketMount {
  index: number;
  socket: string;
  isReadOnly: boolean;
  /** Where the steps leave it mounted. */
  target: string;
  firstId: number;
  /** Writing 0 to each of these puts the daemon in its cgroups. */
  joinFiles: string[];
}

let version: Promise<{ stdout: string }> | undefined;

/** Fails if this host cannot mount buckets. */
export async function findBucketHost(programsFolder: string): Promise<BucketHost> {
  try {
    accessSync(S3FS, constants.X_OK);
  } catch {
    throw unavailable('s3fs is not installed. Run "glovebox setup", or "apt-get install s3fs"');
  }
  const { stdout } = await (version ??= promisify(execFile)(S3FS, ["--version"])).catch((error: unknown) => {
    version = undefined;
    throw error;
  });
  // From 1.92 on, a folder that has no object of its own is shown only on request,
  // and a lookup that failed in an outage would be remembered as a missing file.
  const isEarly = Number(/ V1\.(\d+)/.exec(stdout)?.[1]) < 92;
  const options = isEarly ? OPTIONS : [...OPTIONS, "compat_dir", "disable_noobj_cache"];
  return { options, spawnerProgram: ownProgram(programsFolder, "spawner") };
}

export function bucketSteps({ options, spawnerProgram }: BucketHost, mount: BucketMount): Step[] {
  const { index, socket, isReadOnly, target, firstId, joinFiles } = mount;
  const jail = join(STAGE, `jail-${index}`);
  const inJail = (path: string): string => join(jail, "root", path);
  const libraries = LIBRARY_FOLDERS.filter((path) => existsSync(path));
  const files = [
    ...SYSTEM_FILES.filter((path) => existsSync(path)).map((path) => [path, path] as const),
    [S3FS, "/bin/s3fs"],
    [spawnerProgram, "/bin/fusermount"],
    [spawnerProgram, "/bin/fusermount3"],
  ] as const;
  // On the sandbox's disk, whose size so bounds it, and outside what the sandbox sees and snapshots keep.
  const scratch = join(DISK, `bucket-${index}`);
  const folders = ["/", "/bin", "/etc", "/usr", "/tmp", "/server", ...libraries].map(inJail);
  const command = ["/bin/s3fs", MOUNTED_BUCKET, "/mnt", "-f", "-o", options.join()];
  return [
    ...[target, jail, ...folders].map((path): Step => ["mkdir", path, 0o755]),
    ["mkdir", inJail("/mnt"), 0o757],
    ["remove", scratch],
    ["mkdir", scratch, 0o777],
    ["bind-folder", scratch, inJail("/tmp")],
    ["bind-folder", dirname(socket), inJail("/server"), "read-only"],
    ...libraries.map((path): Step => ["bind-folder", path, inJail(path), "read-only"]),
    ...files.map(([source, path]): Step => ["bind-file", source, inJail(path)]),
    isReadOnly ? ["mount-fuse", target, USER_NAMESPACE, "read-only"] : ["mount-fuse", target, USER_NAMESPACE],
    [
      "serve-fuse",
      jail,
      firstId + IDS_PER_SANDBOX - 1,
      joinFiles.join("\n"),
      `/server/${basename(socket)}`,
      ...command,
    ],
    ["await-fuse", target, USER_NAMESPACE],
  ];
}

export function explainBucketFailure(error: unknown): GloveboxError | undefined {
  const printed = messageOf(error);
  if (/^mount-fuse .*: (make|open) the FUSE/m.test(printed))
    return unavailable(
      'it has no usable /dev/fuse. Run "modprobe fuse", or start the container with --privileged',
    );
  if (!/no enough disk space|bucket-\d+: create: No space/.test(printed)) return undefined;
  return new GloveboxError(
    "disk_full",
    `A bucket cannot be mounted, because the sandbox's disk has less than ${NEEDED_MIB} MiB free for files on their way to it. Snapshot the sandbox, and start another from that.`,
  );
}

function unavailable(problem: string): GloveboxError {
  return new GloveboxError("lane_unavailable", `This host cannot mount buckets: ${problem}.`);
}
