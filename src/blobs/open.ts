/** Opens the blob store that the operator chose. */
import type { SecureContext } from "node:tls";
import type { Bucket } from "../s3-bucket.ts";
import type { Blobs } from "./blobs.ts";
import { folderBlobs } from "./folder.ts";
import { s3Blobs } from "./s3.ts";

interface Surroundings {
  defaultFolder: string;
  /** What must stay free on a folder's disk. */
  reserveBytes: number;
  isShared?: boolean;
  trust: (() => SecureContext) | undefined;
}

/** The default folder moves with the data folder, so its path is no name for it. */
export const LOCAL = "local";

export function openBlobs(
  choice: string | Bucket | undefined,
  { defaultFolder, reserveBytes, trust, isShared }: Surroundings,
): Blobs {
  if (typeof choice === "object") return s3Blobs(choice, trust);
  const folder = choice ?? defaultFolder;
  return folderBlobs(folder, folder === defaultFolder ? LOCAL : folder, reserveBytes, isShared);
}
