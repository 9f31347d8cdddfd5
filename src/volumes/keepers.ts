/** A volume's content is reached through a keeper: a sandbox that holds only that volume, and runs no command. */
import type { Host } from "../host/host.ts";
import type { Templates } from "../images/image.ts";
import type { Volumes } from "./volumes.ts";

interface Parts {
  host: Host;
  templates: Templates;
  volumes: Volumes;
}

export class Keepers {
  readonly parts: Parts;

  constructor(parts: Parts) {
    this.parts = parts;
  }

  async close(): Promise<void> {}
}
