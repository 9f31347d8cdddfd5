/** gVisor ignores the setuid bit, so sudo goes through the agent: see `native/agent/sudo.h`. */
import { chmodSync, lstatSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { AGENT_PATH } from "../oci/bundle.ts";

/** Through a folder that comes with sudo, so that the link leads nowhere in an image without it. */
const STAND_IN = `/etc/sudoers.d/../..${AGENT_PATH}`;

/** Puts the stand-in ahead of sudo on the PATH. The layer goes beneath an image's own, and is in no snapshot. */
export function makeSudoLayer(lanesFolder: string): string {
  const layer = join(lanesFolder, "gvisor-state", "sudo-layer");
  const link = join(layer, "usr/local/bin/sudo");
  if (lstatSync(link, { throwIfNoEntry: false })) return layer;
  for (const folder of ["", "usr", "usr/local", "usr/local/bin"].map((path) => join(layer, path))) {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    chmodSync(folder, 0o755);
  }
  symlinkSync(STAND_IN, link);
  return layer;
}
