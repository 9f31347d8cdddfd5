/** Proves that a lane works on this host, by starting a sandbox and running a command in it. */
import { messageOf } from "../errors.ts";
import type { Image } from "../images/image.ts";
import type { Lane, LaneDescriptor } from "../lanes/lane.ts";
import { boot, runToExit } from "./instance.ts";

/** `isBroken` means that the lane has all it needs, and yet failed when it was tried. */
export type LaneCheck = LaneDescriptor & { isBroken?: boolean };

export async function checkLane(lane: Lane, image: Image | undefined): Promise<LaneCheck> {
  const { descriptor } = lane;
  if (!descriptor.available) return descriptor;
  if (!image) {
    return {
      ...descriptor,
      available: false,
      reason: "There is no base template to try it with.",
      fix: 'Run "glovebox setup".',
    };
  }
  try {
    await runTrue(lane, image);
    return descriptor;
  } catch (error) {
    return {
      ...descriptor,
      available: false,
      isBroken: true,
      reason: `A sandbox did not start: ${messageOf(error)}`,
      fix: "Check that the kernel is 5.19 or later with user namespaces, overlayfs and BPF, and that GLOVEBOX_HOME is on ext4, XFS or Btrfs.",
    };
  }
}

async function runTrue(lane: Lane, image: Image): Promise<void> {
  const instance = await boot(lane, { image, resources: lane.descriptor.limits.default }, () => undefined);
  try {
    const exit = await runToExit(instance, image, ["true"]);
    if (exit?.code !== 0) throw new Error(`"true" ended with ${JSON.stringify(exit)}`);
  } finally {
    instance.guest.disconnect();
    await instance.machine.destroy();
  }
}
