/** Runs `native/layers`, and turns what it reports into results and errors. Lists of layers are lowest first. */
import { readFile, rm } from "node:fs/promises";
import { GloveboxError, messageOf } from "../errors.ts";
import type { FileChange, LayerSize } from "./lane.ts";
import { ownProgram } from "./programs.ts";
import { diskFull } from "./room.ts";
import type { Spawner } from "./spawner.ts";
import type { Step } from "./steps.ts";

const CHANGES = { A: "added", M: "modified", D: "deleted" } as const;
const TYPES = { f: "file", d: "directory", l: "symlink" } as const;

interface NewLayer {
  folder: string;
  reserveBytes: number;
}

export class LayerTool {
  readonly #spawner: Spawner;
  readonly #program: string;
  readonly #preparation: Step[];

  constructor(spawner: Spawner, programsFolder: string, preparation: Step[] = []) {
    this.#spawner = spawner;
    this.#program = ownProgram(programsFolder, "layers");
    this.#preparation = preparation;
  }

  /** Resolves to nothing, and makes nothing, if the last index is missing or damaged. */
  async capture(
    layer: NewLayer & { upper: string; index: string; lastIndex?: string | undefined },
  ): Promise<LayerSize | undefined> {
    const { upper, index, lastIndex } = layer;
    return this.#write("capture", layer, [upper, index, ...(lastIndex ? [lastIndex] : [])]).catch(
      (error: unknown) => {
        if (messageOf(error).startsWith("no_index")) return undefined;
        throw error;
      },
    );
  }

  merge(layer: NewLayer, merged: string[], beneath: string[]): Promise<LayerSize> {
    return this.#write("merge", layer, [String(merged.length), ...[...beneath, ...merged].toReversed()]);
  }

  /** For a folder that an OCI layer was unpacked into. */
  adopt(layer: NewLayer): Promise<LayerSize> {
    return this.#write("adopt", layer, []);
  }

  async compare(
    now: string[],
    then: string[],
    maxChanges: number,
    scratchFile: string,
  ): Promise<FileChange[]> {
    try {
      const layers = [...then, ...now].toReversed();
      await this.#run(["compare", scratchFile, String(maxChanges), String(now.length), ...layers]);
      return (await readFile(scratchFile, "utf8"))
        .split("\0")
        .slice(0, -1)
        .map((record) => ({
          change: CHANGES[record[0] as keyof typeof CHANGES],
          type: TYPES[record[1] as keyof typeof TYPES],
          path: record.slice(2),
        }));
    } finally {
      await rm(scratchFile, { force: true });
    }
  }

  async #write(command: string, { folder, reserveBytes }: NewLayer, args: string[]): Promise<LayerSize> {
    return JSON.parse(
      await this.#run([command, folder, String(reserveBytes), ...args], reserveBytes),
    ) as LayerSize;
  }

  #run(args: string[], reserveBytes = 0): Promise<string> {
    // It holds a folder open for each layer at each level.
    const plan: Step[] = [
      ...this.#preparation,
      ["limit", "nofile", 65_536],
      ["exec", this.#program, ...args],
    ];
    return this.#spawner.run(plan).catch((error: unknown) => {
      throw explainReport(messageOf(error), reserveBytes) ?? error;
    });
  }
}

export function explainReport(printed: string, reserveBytes: number): GloveboxError | undefined {
  const [, reason, place] = /^(\w+) (.*): [^:]*$/s.exec(printed) ?? [];
  if (reason === "no_room") return diskFull(reserveBytes);
  if (reason === "too_many") {
    return new GloveboxError(
      "too_large",
      "The sandbox has changed over 4 million files, or their names take over 1 GiB. Remove some.",
    );
  }
  if (reason === "too_long")
    return new GloveboxError(
      "too_large",
      "The changed paths take over 32 MiB. Compare with a later snapshot.",
    );
  if (reason !== "too_deep") return undefined;
  return new GloveboxError(
    "too_large",
    `A path that starts with ${JSON.stringify(place)} is over 256 levels deep or 4,000 bytes long. Remove or move it.`,
  );
}
