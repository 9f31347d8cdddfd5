import type { FieldReader } from "./fields.ts";
import { cleanPath } from "./paths.ts";

/** A file, as the sandbox describes it. */
export interface Entry {
  path: string;
  /** `st_mode` of the file itself. */
  mode: number;
  /** `st_mode` of what it links to. The same as `mode` unless it is a link that leads somewhere. */
  targetMode: number;
  size: number;
  modifiedAt: Date;
  owner: string;
  group: string;
  /** Empty unless it is a link. */
  linkTarget: string;
  metadata: [key: string, value: string][];
}

// RFC 3339 has no other years, and a file can claim any.
const EARLIEST_MS = Date.parse("0001-01-01T00:00:00Z");
const LATEST_MS = Date.parse("9999-12-31T23:59:59Z");

export function parseTime(fields: FieldReader): Date {
  return new Date(Math.min(LATEST_MS, Math.max(EARLIEST_MS, fields.i64())));
}

export function parseEntry(fields: FieldReader): Entry {
  const entry: Entry = {
    path: cleanPath(fields.string()),
    mode: fields.u32(),
    targetMode: fields.u32(),
    size: fields.u64(),
    modifiedAt: parseTime(fields),
    owner: fields.string(),
    group: fields.string(),
    linkTarget: fields.string(),
    metadata: [],
  };
  for (let key; (key = fields.string());) entry.metadata.push([key, fields.string()]);
  return entry;
}
