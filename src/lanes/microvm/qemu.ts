/** QEMU's command line, and the files that it finds in its jail. All of a VM's hardware is here. */
import { join } from "node:path";
import type { HostCpu } from "../cpu.ts";
import type { Compute } from "../lane.ts";
import { deviceFlags, type Passthrough } from "./passthrough.ts";

export type Accelerator = "kvm" | "tcg";

/** For the guest's kernel, its first process and the agent, beside what commands may use. */
const GUEST_KERNEL_MIB = 112;
const TRANSLATION_CACHE_MIB = 64;

/** `-initrd` loads it at the top of memory, over ACPI tables that are as long as a PCI bus makes them. */
const LOW_INITRAMFS = "0x8000000";

/** The only folder in which the VMM can write, and then only to the files that are there. */
const OWN = "/vm/own";

export const IN_JAIL = {
  own: OWN,
  ram: "/vm/ram",
  state: "/vm/state",
  kernel: "/vm/vmlinux",
  initramfs: "/vm/initramfs",
  library: "/vm/private-ram",
  disk: "/vm/disk",
  extent: (index: number): string => `/vm/extent-${index}`,
};

/** In the VMM's own folder. Each of the ports and the monitor is a pair of pipes. */
export const OWN_FILES = {
  log: "log",
  extents: "extents.vmdk",
  export: "export",
  state: "state",
  volumes: "volumes.sock",
} as const;
export const PORTS = ["control", "line", "bell"] as const;
export const MONITOR = "monitor";

export interface Hardware extends Compute {
  accelerator: Accelerator;
  cpu: HostCpu;
  /** Otherwise it boots. */
  isRestored: boolean;
  hasVolumes: boolean;
  passthrough?: (Passthrough & { initramfsBytes: number }) | undefined;
}

export function ramMiBOf({ memoryMiB }: Pick<Compute, "memoryMiB">): number {
  return memoryMiB + GUEST_KERNEL_MIB + Math.ceil(memoryMiB / 50);
}

/** What a saved VM needs of the CPU. An emulated one still counts time by the host's. */
export function cpuNeededBy(accelerator: Accelerator, { identity }: HostCpu): string {
  return accelerator === "kvm" ? identity : `emulated on ${identity}`;
}

function kernelOptions({ accelerator, cpu, passthrough }: Hardware): string {
  const always =
    "console=ttyS0 quiet panic=-1 reboot=t cryptomgr.notests no_timer_check tsc=reliable audit=0";
  // Free memory goes back to the host in runs of 64 KiB, and huge pages would take it in runs of 2 MiB.
  const memory = "page_reporting.page_reporting_order=4 transparent_hugepage=madvise";
  // The guest has no timer to measure the clock's rate against. An emulator does not speculate.
  const emulated = `tsc_early_khz=${cpu.tscKiloHertz} mitigations=off`;
  // No firmware has laid out the devices' memory.
  const pci = passthrough ? [`pci=realloc initrdmem=${LOW_INITRAMFS},${passthrough.initramfsBytes}`] : [];
  return [always, memory, ...pci, ...(accelerator === "tcg" ? [emulated] : [])].join(" ");
}

function drive(name: string, file: string, options: string): string[] {
  return [
    `-drive if=none,id=${name},file.filename=${file},file.locking=off,${options}`,
    `-device virtio-blk-device,drive=${name},serial=${name},num-queues=1`,
  ];
}

export function qemuArguments(hardware: Hardware): string[] {
  const { accelerator, cpuCount, isRestored, hasVolumes, passthrough } = hardware;
  const ram = `id=ram,size=${ramMiBOf(hardware)}M`;
  const initramfs = passthrough
    ? `-device loader,file=${IN_JAIL.initramfs},addr=${LOW_INITRAMFS},force-raw=on`
    : `-initrd ${IN_JAIL.initramfs}`;
  const flags = [
    "-nodefaults -no-user-config -display none -no-reboot -S",
    "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
    `-machine microvm,acpi=on,rtc=on,pcie=${passthrough ? "on" : "off"},usb=off,mem-merge=off,suppress-vmdesc=on,memory-backend=ram`,
    "-global migration.send-configuration=off -global virtio-mmio.force-legacy=false",
    // Emulated vector instructions are slower than the code that programs use without them. With no `arat`, an idle
    // guest would go on ticking.
    accelerator === "kvm"
      ? "-accel kvm -cpu host,vmx=off,svm=off"
      : `-accel tcg,tb-size=${TRANSLATION_CACHE_MIB} -cpu Nehalem-v1,+rdrand,+arat`,
    `-smp ${cpuCount} -m ${ramMiBOf(hardware)}M`,
    // virtiofsd reads and writes the guest's memory itself, and so does a card.
    hasVolumes || passthrough
      ? `-object memory-backend-memfd,${ram},share=on`
      : `-object memory-backend-file,${ram},mem-path=${IN_JAIL.ram},share=off`,
    `-chardev file,id=log,path=${join(OWN, OWN_FILES.log)},append=on -serial chardev:log`,
    `-chardev pipe,id=${MONITOR},path=${join(OWN, MONITOR)} -mon ${MONITOR},mode=control`,
    `-device virtio-serial-device,max_ports=${PORTS.length + 1}`,
    ...PORTS.map(
      (port) =>
        `-chardev pipe,id=${port},path=${join(OWN, port)} -device virtserialport,chardev=${port},name=${port}`,
    ),
    ...drive("layers", join(OWN, OWN_FILES.extents), "driver=vmdk,read-only=on"),
    ...drive("disk", IN_JAIL.disk, "driver=raw,discard=unmap,cache.direct=on,werror=report"),
    ...drive("export", join(OWN, OWN_FILES.export), "driver=raw,cache.no-flush=on,werror=report"),
    // Memory that a card can reach is pinned, and cannot be given back.
    ...(passthrough
      ? deviceFlags(OWN, passthrough)
      : ["-device virtio-balloon-device,free-page-reporting=on"]),
    ...(hasVolumes
      ? [
          `-chardev socket,id=volumes,path=${join(OWN, OWN_FILES.volumes)}`,
          "-device vhost-user-fs-device,chardev=volumes,tag=volumes",
        ]
      : []),
    isRestored ? `-incoming file:${IN_JAIL.state}` : `-kernel ${IN_JAIL.kernel} ${initramfs}`,
  ].flatMap((line) => line.split(" "));
  return [
    "/usr/bin/qemu-system-x86_64",
    ...flags,
    ...(isRestored ? [] : ["-append", kernelOptions(hardware)]),
  ];
}
