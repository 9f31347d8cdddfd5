/** Everything that starting a VMM takes, as data. */
import { statSync } from "node:fs";
import { join } from "node:path";
import type { SandboxGroup } from "../cgroups/sandbox-group.ts";
import { stageSteps } from "../container/stage.ts";
import { IDS_PER_SANDBOX } from "../id-ranges.ts";
import { type Compute, MIB, type Mount } from "../lane.ts";
import { ownProgram } from "../programs.ts";
import type { Step } from "../steps.ts";
import { describeExtents, type Extent } from "./extents.ts";
import { bind, jailSteps, tmpfs } from "./jail.ts";
import { type Passthrough, sysfsSteps } from "./passthrough.ts";
import { IN_JAIL, MONITOR, OWN_FILES, PORTS, qemuArguments, ramMiBOf } from "./qemu.ts";
import type { Shared } from "./shared.ts";

const PIPES = [...PORTS, MONITOR].flatMap((name) => [`${name}.in`, `${name}.out`]);
/** VFIO pins the firmware's memory too. */
const PINNED_BESIDE_RAM_MIB = 1024;
const BLANK_RAM = "blank-ram";
const KVM_DEVICE = { path: "/dev/kvm", major: 10, minor: 232 };

export interface Launch {
  compute: Compute;
  disk: string;
  diskBytes: number;
  /** They make the disk, if it is new. */
  diskSteps: Step[];
  extents: Extent[];
  mounts: Mount[];
  passthrough?: Passthrough | undefined;
  /** What it goes on from. Absent means that it boots. */
  saved?: { ram: string; state: string };
}

export interface Site {
  id: string;
  /** The VMM's own folder. Only root can add to it or remove from it. */
  own: string;
  firstId: number;
  group: SandboxGroup;
}

/** The range's first ids are the guest's, as its volumes show them, and its last is a bucket daemon's. */
function vmmUidOf(firstId: number): number {
  return firstId + IDS_PER_SANDBOX - 2;
}

/** What a VM with a card pins. */
export function lockedMiBOf(compute: Pick<Compute, "memoryMiB">): number {
  return ramMiBOf(compute) + PINNED_BESIDE_RAM_MIB;
}

/** A tar has more headers than a file system has. */
export function exportBytesFor(diskBytes: number): number {
  return 2 * diskBytes;
}

export function filesPlan({ own, firstId }: Site, launch: Launch): Step[] {
  const uid = vmmUidOf(firstId);
  const [exported, state] = [join(own, OWN_FILES.export), join(own, OWN_FILES.state)];
  return [
    ...launch.diskSteps,
    ["remove", own],
    ["mkdir", own, 0o755],
    ...[...PIPES, OWN_FILES.log].map((name): Step => ["make-pipe", join(own, name), uid]),
    ["create", join(own, OWN_FILES.extents), describeExtents(launch.extents)],
    ["make-sparse", exported, exportBytesFor(launch.diskBytes)],
    ["make-sparse", state, 0],
    ["make-sparse", join(own, BLANK_RAM), ramMiBOf(launch.compute) * MIB],
    ...[launch.disk, exported, state].map((path): Step => ["chown", path, uid]),
    ...(launch.passthrough ? sysfsSteps(own, launch.passthrough) : []),
  ];
}

/** `initramfs` is for one that boots. */
export function launchPlan(
  shared: Shared,
  site: Site,
  launch: Launch,
  initramfs: string | undefined,
): Step[] {
  const { accelerator, cpu, kit, programsFolder } = shared;
  const { id, own, firstId, group } = site;
  const { compute, saved, extents, mounts, passthrough } = launch;
  const uid = vmmUidOf(firstId);
  const devices = [...(accelerator === "kvm" ? [KVM_DEVICE] : []), ...(passthrough?.nodes ?? [])];
  const readable = {
    [IN_JAIL.library]: ownProgram(programsFolder, "private-ram"),
    [IN_JAIL.ram]: saved?.ram ?? join(own, BLANK_RAM),
    ...(saved
      ? { [IN_JAIL.state]: saved.state }
      : { [IN_JAIL.kernel]: join(kit.folder, "vmlinux"), [IN_JAIL.initramfs]: initramfs! }),
    ...Object.fromEntries(extents.map(({ path }, index) => [IN_JAIL.extent(index), path])),
  };
  return [
    // QEMU opens them by name. Held from the start, they never look as if it had gone.
    ...PIPES.map((name, index): Step => ["open", join(own, name), "both", 3 + index]),
    ...stageSteps(),
    ...group.joinWorkSteps(),
    ...group.agentFiles().joinAgent.map((file): Step => ["write", file, 0]),
    ["limit", "fsize", Math.max(exportBytesFor(launch.diskBytes), ramMiBOf(compute) * MIB)],
    ...(passthrough ? [["limit", "memlock", lockedMiBOf(compute) * MIB] satisfies Step] : []),
    ["open", join(own, OWN_FILES.log), "log", 1],
    ["duplicate", 1, 2],
    ...jailSteps(shared, {
      name: id,
      kitFolder: kit.folder,
      argv: qemuArguments({
        ...compute,
        accelerator,
        cpu,
        isRestored: !!saved,
        hasVolumes: mounts.length > 0,
        passthrough: passthrough && { ...passthrough, initramfsBytes: statSync(initramfs!).size },
      }),
      env: [`LD_PRELOAD=${IN_JAIL.library}`],
      uid,
      mounts: [
        tmpfs("/vm"),
        bind(own, IN_JAIL.own, "rw"),
        bind(launch.disk, IN_JAIL.disk, "rw"),
        ...Object.entries(readable).map(([inJail, source]) => bind(source, inJail)),
      ],
      devices: devices.map((device) => ({ ...device, type: "c", fileMode: 0o600, uid, gid: uid })),
      usesVfio: !!passthrough,
      inherited: PIPES.length,
    }),
  ];
}
