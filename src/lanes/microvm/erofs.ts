/** Layers as erofs images, which is how a VM mounts them. They are a cache, and go when their layers have gone. */
import { createHash, hash } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import pLimit from "p-limit";
import { GloveboxError, hasCode, messageOf } from "../../errors.ts";
import type { Kit } from "../../images/kits.ts";
import { apparentBytesOf, diskBytesOf, namesIn } from "../../trees.ts";
import { stageSteps } from "../container/stage.ts";
import type { Ground } from "../ground.ts";
import { MIB } from "../lane.ts";
import { checkRoom } from "../room.ts";
import type { Extent } from "./extents.ts";
import { bind, jailSteps } from "./jail.ts";

const [IMAGE, RECORD] = ["layer.erofs", "record.json"];
const RESERVE_BYTES = 1024 * MIB;
/** A sandbox chooses what is in a layer, so its image may take only twice its size, and this much. */
const SLACK_BYTES = 512 * MIB;
const MKFS_MEMORY_BYTES = 4096 * MIB;
const MKFS_CPU_SECONDS = 900;
const SWEEP_MS = 30_000;
/** Another server may share the folder, and be at work on a draft. */
const DRAFT_LIFETIME_MS = 3600_000;

/** With no time or id of its own, the same layer gives the same bytes on any host. */
const MKFS =
  "/usr/bin/mkfs.erofs --quiet -b4096 -T0 --mkfs-time -U00000000-0000-0000-0000-000000000001".split(" ");

/** It keeps holes of this size and more, but writes all data twice. */
const KEEP_HOLES = `--chunksize=${MIB}`;

interface ImageRecord extends Omit<Extent, "path"> {
  layerFolder: string;
}

export class ErofsCache {
  readonly #ground: Ground;
  readonly #kit: Kit;
  readonly #folder: string;
  readonly #making = new Map<string, Promise<Extent>>();
  readonly #inLine = pLimit(2);
  readonly #timer = setInterval(() => void this.#sweep().catch(() => undefined), SWEEP_MS).unref();

  constructor(ground: Ground, kit: Kit) {
    this.#ground = ground;
    this.#kit = kit;
    this.#folder = join(ground.imagesFolder, "erofs");
  }

  /** A layer's folder never changes, so its path names the image. */
  extentOf(layerFolder: string): Promise<Extent> {
    const entry = join(this.#folder, hash("sha256", layerFolder));
    const making =
      this.#making.get(entry) ?? this.#obtain(layerFolder, entry).finally(() => this.#making.delete(entry));
    this.#making.set(entry, making);
    return making;
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.#sweep();
  }

  async #obtain(layerFolder: string, entry: string): Promise<Extent> {
    if (!existsSync(entry)) await this.#inLine(() => this.#make(layerFolder, entry));
    const { bytes, digest } = await recordIn(entry);
    return { path: join(entry, IMAGE), bytes, digest };
  }

  async #make(layerFolder: string, entry: string): Promise<void> {
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    const [diskBytes, apparentBytes] = await Promise.all([
      diskBytesOf(layerFolder),
      apparentBytesOf(layerFolder),
    ]);
    const maxBytes = 2 * diskBytes + SLACK_BYTES;
    const isSparse = apparentBytes > diskBytes + SLACK_BYTES / 2;
    await checkRoom(this.#folder, isSparse ? 2 * maxBytes : apparentBytes, RESERVE_BYTES);
    const draft = await mkdtemp(`${entry}.`);
    const image = join(draft, IMAGE);
    try {
      await this.#ground.spawner
        .run([
          ...stageSteps(),
          ["limit", "fsize", maxBytes],
          ["limit", "as", MKFS_MEMORY_BYTES],
          ["limit", "cpu", MKFS_CPU_SECONDS],
          ...jailSteps(this.#ground, {
            name: "erofs",
            kitFolder: this.#kit.folder,
            argv: [...MKFS, ...(isSparse ? [KEEP_HOLES] : []), `/out/${IMAGE}`, "/layer"],
            env: ["TMPDIR=/out"],
            uid: 0,
            // Without the second, overlayfs's marks cannot be read. Seccomp refuses the calls that it would open up.
            capabilities: ["CAP_DAC_READ_SEARCH", "CAP_SYS_ADMIN"],
            mounts: [bind(layerFolder, "/layer"), bind(draft, "/out", "rw")],
            isAwaited: true,
          }),
        ])
        .catch(explain);
      const digest = createHash("sha256");
      await pipeline(createReadStream(image, { highWaterMark: MIB }), digest);
      const record: ImageRecord = {
        layerFolder,
        bytes: (await stat(image)).size,
        digest: digest.digest("hex"),
      };
      await writeFile(join(draft, RECORD), JSON.stringify(record), { flush: true });
      await this.#ground.spawner.run([image, draft].map((path) => ["sync", path]));
      await rename(draft, entry).catch((error: unknown) => {
        if (!hasCode(error, "ENOTEMPTY")) throw error;
      });
    } finally {
      await rm(draft, { recursive: true, force: true });
    }
  }

  /** A running VM keeps what it has mounted. */
  async #sweep(): Promise<void> {
    for (const name of await namesIn(this.#folder)) {
      const entry = join(this.#folder, name);
      const isStale = await (
        name.includes(".")
          ? stat(entry).then(({ mtimeMs }) => mtimeMs < Date.now() - DRAFT_LIFETIME_MS)
          : recordIn(entry).then(({ layerFolder }) => !existsSync(layerFolder))
      ).catch((error: unknown) => hasCode(error, "ENOENT"));
      if (isStale) await rm(entry, { recursive: true, force: true });
    }
  }
}

function explain(cause: unknown): never {
  throw new GloveboxError(
    "too_large",
    `A layer could not be laid out for a VM (${messageOf(cause)}). Remove files that are mostly small holes, or use another lane.`,
    { cause },
  );
}

async function recordIn(entry: string): Promise<ImageRecord> {
  return JSON.parse(await readFile(join(entry, RECORD), "utf8")) as ImageRecord;
}
