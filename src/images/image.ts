/** A stack of read-only layers and how to start in it. A template is an image with a name. */
export interface Image {
  /** Changes whenever the layers or the configuration do. */
  id: string;
  /** Unpacked layers with unshifted ids, lowest first. */
  layerFolders: string[];
  /** The user for commands and new files when a request names none. */
  user: string;
  /** Where commands start. Absent means the user's home. */
  workdir?: string;
  env: Record<string, string>;
}

export interface Templates {
  /** The image that the name stands for now, ready to mount. */
  find(name: string): Promise<Image | undefined>;
  names(): Promise<string[]>;
}
