/** A folder of saved memory says what it needs of the host that restores it. The rest of the folder is its lane's own. */
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { GloveboxError } from "../errors.ts";

const FORMAT_VERSION = 1;
const MANIFEST = "memory.json";

/** Both must be the same where the memory is restored. */
export interface MemoryNeeds {
  /** The VMM or runtime, with its version. */
  runtime: string;
  cpu: string;
}

/** Write it last: it marks the folder as whole. */
export function writeManifest(folder: string, needs: MemoryNeeds, own: object): Promise<void> {
  return writeFile(manifestIn(folder), JSON.stringify({ version: FORMAT_VERSION, ...needs, own }));
}

export function manifestIn(folder: string): string {
  return join(folder, MANIFEST);
}

/** Resolves to what the lane wrote as its own. Fails with `memory_mismatch` unless this host has what is needed. */
export async function readManifest<Own>(folder: string, host: MemoryNeeds): Promise<Own> {
  let manifest;
  try {
    manifest = JSON.parse(await readFile(manifestIn(folder), "utf8")) as MemoryNeeds & {
      version: number;
      own: Own;
    };
  } catch (cause) {
    throw mismatch("is damaged", cause);
  }
  if (manifest.version !== FORMAT_VERSION) throw mismatch("was written by a newer Glovebox");
  if (manifest.runtime !== host.runtime)
    throw mismatch(`needs ${manifest.runtime}, and this host has ${host.runtime}`);
  if (manifest.cpu !== host.cpu)
    throw mismatch(`needs the CPU "${manifest.cpu}", and this host has "${host.cpu}"`);
  return manifest.own;
}

/** The caller adds how to start from the files alone, which depends on the request. */
export function mismatch(problem: string, cause?: unknown): GloveboxError {
  return new GloveboxError("memory_mismatch", `The saved memory ${problem}.`, { cause });
}
