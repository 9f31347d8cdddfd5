/** The shapes of E2B's volume content API. */
import { posix } from "node:path";
import { z } from "@hono/zod-openapi";
import type { VolumeEntry } from "../../guest/volume-files.ts";

const MAX_ID = 65_535;
const MAX_DEPTH = 0xffff_ffff;

const Id = z.int().min(0).max(MAX_ID);
const Mode = z
  .int()
  .min(0)
  .max(0o7777, { error: "a mode is at most 4095, which is 7777 in octal" })
  .describe("Permission bits, in decimal: 420 is 644 in octal.");

/** `Number` alone would read "" as 0, and "0644" as something that its sender did not mean. */
function inQuery(number: z.ZodNumber): z.ZodType<number | undefined> {
  const read = (text: unknown): unknown =>
    typeof text === "string" && /^(0|-?[1-9]\d*)$/.test(text) ? Number(text) : text;
  return z.preprocess(read, number).optional();
}

export const AtPath = z.strictObject({ path: z.string().describe("From the volume's root.") });

export const Listing = AtPath.extend({
  depth: inQuery(z.int().min(1).max(MAX_DEPTH).describe("The default is 1.")),
});

export const Making = AtPath.extend({
  uid: inQuery(Id),
  gid: inQuery(Id),
  mode: inQuery(Mode),
  force: z.stringbool().default(false),
});

export const Attributes = z.strictObject({ uid: Id.nullish(), gid: Id.nullish(), mode: Mode.nullish() });

export const Stat = z
  .object({
    name: z.string(),
    path: z.string(),
    type: z.enum(["file", "directory", "symlink", "unknown"]),
    size: z.int(),
    mode: Mode,
    uid: z.int(),
    gid: z.int(),
    atime: z.iso.datetime(),
    mtime: z.iso.datetime(),
    ctime: z.iso.datetime(),
    target: z.string().optional().describe("What a link holds."),
  })
  .openapi("VolumeEntryStat");

export const ContentError = z.object({ code: z.string(), message: z.string() }).openapi("VolumeContentError");

export function statOf(entry: VolumeEntry): z.infer<typeof Stat> {
  const { path, type, size, mode, uid, gid } = entry;
  return {
    name: posix.basename(path) || "/",
    path,
    type,
    size,
    mode,
    uid,
    gid,
    atime: entry.accessedAt.toISOString(),
    mtime: entry.modifiedAt.toISOString(),
    ctime: entry.changedAt.toISOString(),
    target: entry.target || undefined,
  };
}
