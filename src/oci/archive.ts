import type { FileSet } from "../file-set.ts";
import type { OciImage } from "./image.ts";
export function readArchive(_files: FileSet, _name: string | undefined): Promise<OciImage> {
  throw new Error("");
}
