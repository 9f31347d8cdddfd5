/** Finds out what can run a guest on this host. */
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { messageOf } from "../../errors.ts";
import { newId } from "../../ids.ts";
import { formatSteps } from "../ext4.ts";
import { withBareGuest } from "./export.ts";
import type { Shared } from "./shared.ts";

const PROBE_MS = 20_000;

/** Resolves to why KVM cannot be used, if it cannot. /dev/kvm can be there and not work, so a guest must boot. */
export async function probeKvm(shared: Shared): Promise<string | undefined> {
  if (!shared.cpu.flags.some((flag) => flag === "vmx" || flag === "svm"))
    return "The CPU offers no hardware virtualisation";
  if (!existsSync("/dev/kvm")) return "There is no /dev/kvm";
  const disk = join(shared.runtimeStateFolder, "..", newId("probe-"));
  try {
    await shared.spawner.run(formatSteps(disk, shared.limits.min.diskMiB, { hasJournal: false }));
    const boot = (bootMs: number): Promise<void> =>
      withBareGuest(shared, { disk, reserveBytes: 0 }, () => Promise.resolve(), { bootMs });
    // The host may just be busy, as after its own boot.
    await boot(PROBE_MS).catch(() => boot(3 * PROBE_MS));
    return undefined;
  } catch (error) {
    return `A guest did not boot under KVM (${messageOf(error)})`;
  } finally {
    await rm(disk, { force: true });
  }
}
