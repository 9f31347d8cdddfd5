/** The host's side of a run: disks, then a guest that runs `job.sh`. */
import { quote } from "../../scripts/setup/shell.js";
import { withFolderLock } from "../../src/images/files.ts";
import { type Folders, prepareDisks } from "./disks.ts";
import { chooseAccelerator, runInGuest } from "./qemu.ts";

const SLOWDOWN = { kvm: "1", tcg: "10" };

/** Resolves with vitest's exit status. A second run waits for the first. */
export function testInGuest(folders: Folders, vitestArgs: string[]): Promise<number> {
  return withFolderLock(folders.cache, async (scratch) => {
    const disks = await prepareDisks(folders, scratch);
    const accelerator = chooseAccelerator(disks.kernel);
    const slowdown = process.env.GLOVEBOX_TEST_SLOWDOWN || SLOWDOWN[accelerator];
    const settings = [`GLOVEBOX_TEST_SLOWDOWN=${slowdown}`, ...(process.stdout.isTTY ? [] : ["NO_COLOR=1"])];
    const command = ["env", ...settings, "sh", "test/cgroup2/job.sh", ...vitestArgs];
    console.error(
      `glovebox: Booting the guest ${accelerator === "kvm" ? "with KVM" : "by emulation, with no KVM"}.`,
    );
    return runInGuest(command.map(quote).join(" "), disks, accelerator, scratch);
  });
}
