/** What a kit is made from, and how. */
import type { Versions } from "./debian-archive.ts";

export interface KitRecipe {
  /** Raise it whenever the same packages would give other files, since it is part of the kit's id. */
  revision: number;
  /** As `process.arch` has them. */
  architectures: string[];
  packages: string[];
  /** The file in the kit that runs for as long as a sandbox does. */
  program: string;
  /** Whether its lane is one that `--allow-emulation` asks for. */
  canEmulate: boolean;
  /** Picks what to download, out of `packages` and all that they depend on. */
  choose(resolve: (names: string[]) => Promise<Versions>): Promise<Versions>;
  /** What the manifest says of it. */
  describe(chosen: Versions): Versions;
  /** Fills the empty folder `kit` from `tree`, which has the packages' files and is thrown away afterwards. */
  assemble(tree: string, kit: string, described: Versions): Promise<void>;
}
