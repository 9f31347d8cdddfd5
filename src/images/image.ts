/** A stack of read-only layers and how to start in it. A template is an image with a name. */
export interface Image {
  /** Changes whenever the layers or the configuration do. */
  id: string;
  /** Unpacked layers with unshifted ids, lowest first. */
  layerFolders: string[];
  /** A snapshot's layers, lowest first. They lie above the gate's files, so that a sandbox's edits of those last. */
  changeFolders?: string[];
  /** For an image that does not last: what is made for it is kept under this id, to go with it. */
  ownerId?: string;
  /** The user for commands and new files when a request names none. */
  user: string;
  /** Where commands start. Absent means the user's home. */
  workdir?: string;
  env: Record<string, string>;
}

export interface Templates {
  /** The image that the name stands for now, ready to mount. */
  find(name: string): Promise<Image | undefined>;
  /** An image that a name once stood for. Sandboxes and snapshots rest on it for as long as they last. */
  findById(id: string): Promise<Image | undefined>;
  names(): Promise<string[]>;
  /** The stored tars of an image that `findById` has found, lowest first. */
  tarsOf(id: string): Promise<string[]>;
  /** Every build's layers. */
  layers(needs: () => Needs): Promise<TemplateLayer[]>;
  /** Removes the layers that are not needed, and resolves to them. */
  prune(needs: () => Needs): Promise<TemplateLayer[]>;
}

/** Which images must stay, besides those that names stand for. It is asked at the moment of the decision. */
export interface Needs {
  ids: string[];
  /** By `performance.now()`. An image that was looked up since then may be about to get a sandbox or a snapshot. */
  busySince: number;
}

export interface TemplateLayer {
  digest: string;
  /** Of the disk. */
  bytes: number;
  isNeeded: boolean;
}
