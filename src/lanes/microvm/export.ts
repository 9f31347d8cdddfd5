/** The host never mounts a disk that a guest wrote. A guest packs its changes, and the host unpacks them as it would anyone's. */
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { join } from "node:path";
import { GloveboxError, messageOf } from "../../errors.ts";
import { ChannelClosedError } from "../../guest/channel.ts";
import { newId } from "../../ids.ts";
import { MIB } from "../lane.ts";
import { explainReport } from "../layer-tool.ts";
import { spansOf } from "./extents.ts";
import { EXPORT_PLAN, groundPlan } from "./guest-plans.ts";
import { BOOT_MS } from "./patience.ts";
import { OWN_FILES } from "./qemu.ts";
import { diskCopyStep, withinRoom } from "./room.ts";
import type { Shared } from "./shared.ts";
import { exportBytesFor } from "./vmm-plans.ts";
import { Vmm } from "./vmm.ts";

/** A guest has a minute to pack its files, and a second more for each MiB. */
const [EXPORT_MS, EXPORT_MS_PER_BYTE] = [60_000, 1000 / MIB];

export interface Export {
  layerId: string;
  disk: string;
  reserveBytes: number;
}

/** From a guest that is frozen, and whose kernel runs. */
export async function exportFrom(
  shared: Shared,
  vmm: Vmm,
  { layerId, disk, reserveBytes }: Export,
): Promise<void> {
  const file = join(vmm.own, OWN_FILES.export);
  const { size, blocks } = await stat(disk);
  try {
    const pack = (): Promise<string> =>
      vmm.control.run(EXPORT_PLAN, Math.ceil(EXPORT_MS + EXPORT_MS_PER_BYTE * blocks * 512));
    const report = await withinRoom(vmm.folder, blocks * 512, reserveBytes, pack).catch(explain);
    const bytes = Number(/Total bytes written: (\d+)/.exec(report)?.[1] ?? 0);
    if (bytes === 0 || bytes > (await stat(file)).blocks * 512) explain(new Error(report));
    await shared.layers.unpack(layerId, createReadStream(file, { end: bytes - 1, highWaterMark: MIB }));
  } finally {
    await shared.spawner.run([["make-sparse", file, exportBytesFor(size)]]);
  }
}

/** From the disk of a machine that does not run. Mounting writes to a disk, and saved memory needs it unchanged. */
export function exportCopy(shared: Shared, order: Export, signal: AbortSignal): Promise<void> {
  return shared.bareGuests(() =>
    withBareGuest(shared, order, (vmm, disk) => exportFrom(shared, vmm, { ...order, disk }), { signal }),
  );
}

/** Boots a guest that has a copy of a disk, and runs nothing from it. */
export async function withBareGuest(
  shared: Shared,
  source: Omit<Export, "layerId">,
  work: (vmm: Vmm, disk: string) => Promise<void>,
  { bootMs = BOOT_MS, signal }: { bootMs?: number; signal?: AbortSignal },
): Promise<void> {
  signal?.throwIfAborted();
  const vmm = new Vmm(newId("bare-"), shared);
  signal?.addEventListener("abort", () => void vmm.group.killAll().catch(() => undefined));
  const [disk, extents] = [join(vmm.folder, "disk"), [shared.tools]];
  const { size, blocks } = await stat(source.disk);
  const launch = { compute: shared.limits.min, disk, diskBytes: size, extents, mounts: [] };
  try {
    await withinRoom(shared.sandboxesFolder, blocks * 512, source.reserveBytes, () =>
      vmm.launch(
        { ...launch, diskSteps: [diskCopyStep(source.disk, disk, source.reserveBytes)] },
        async () => {
          signal?.throwIfAborted();
          await vmm.monitor.ask("cont");
          await vmm.control.run(groundPlan(spansOf(extents)), bootMs);
        },
      ),
    );
    await work(vmm, disk);
  } finally {
    await vmm.end(vmm.folder);
  }
}

function explain(cause: unknown): never {
  if (cause instanceof GloveboxError || cause instanceof ChannelClosedError) throw cause;
  throw (
    explainReport(messageOf(cause), 0) ??
    new GloveboxError("invalid_argument", `The sandbox could not pack its files: ${messageOf(cause)}`, {
      cause,
    })
  );
}
