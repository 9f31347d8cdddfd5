/** What all of the lane's machines draw on. */
import type { LimitFunction } from "p-limit";
import type { Kit } from "../../images/kits.ts";
import type { HostCpu } from "../cpu.ts";
import type { Ground } from "../ground.ts";
import type { LaneLimits } from "../lane.ts";
import type { MemoryNeeds } from "../memory-image.ts";
import type { ErofsCache } from "./erofs.ts";
import type { Extent } from "./extents.ts";
import type { Accelerator } from "./qemu.ts";

export interface Shared extends Ground {
  sandboxesFolder: string;
  limits: LaneLimits;
  kit: Kit;
  /** The guest's tar, modprobe and modules. */
  tools: Extent;
  cpu: HostCpu;
  accelerator: Accelerator;
  /** What memory that is saved now will need. */
  needs: MemoryNeeds;
  erofs: ErofsCache;
  /** Capacity does not count the guests that export a stopped VM's files. */
  bareGuests: LimitFunction;
  /** Resolves to its path. */
  initramfs(): Promise<string>;
}
