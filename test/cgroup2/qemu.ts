/** Boots the guest, which has no network device, and runs one shell script in it. */
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { GloveboxError } from "../../src/errors.ts";
import type { Disks } from "./disks.ts";

export type Accelerator = "kvm" | "tcg";

const QEMU = "qemu-system-x86_64";
const KVM_PROBE_MS = 15_000;
const BOOT_WITHIN_MS = 10 * 60_000;
const FINISH_WITHIN_MS = 90 * 60_000;
const CONSOLE_LINES_IN_ERROR = 40;

const KERNEL_OPTIONS = [
  "root=LABEL=system rw console=ttyS0 panic=-1 mitigations=off",
  `systemd.unit=job.service systemd.default_device_timeout_sec=${BOOT_WITHIN_MS}ms`,
];

function machineFlags(accelerator: Accelerator, kernel: string): string[] {
  // Emulated vector instructions are slower than the plain code that programs use without them.
  const cpu = accelerator === "kvm" ? "host" : "Nehalem";
  return [
    ["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"],
    ["-machine", "q35,sata=off,smbus=off", "-accel", accelerator, "-cpu", cpu, "-smp", "2", "-m", "4G"],
    ["-kernel", kernel],
  ].flat();
}

/** /dev/kvm can exist and not work, so KVM must take a kernel as far as its panic over having no disk. */
export function chooseAccelerator(kernel: string): Accelerator {
  if (!/^flags.*\b(vmx|svm)\b/m.test(readFileSync("/proc/cpuinfo", "utf8"))) return "tcg";
  const flags = [
    ...machineFlags("kvm", kernel),
    "-serial",
    "stdio",
    "-append",
    "console=ttyS0 quiet panic=-1",
  ];
  const { stdout } = spawnSync(QEMU, flags, {
    encoding: "utf8",
    timeout: KVM_PROBE_MS,
    killSignal: "SIGKILL",
  });
  return stdout.includes("Unable to mount root fs") ? "kvm" : "tcg";
}

/** Streams what the script prints, which must begin at once, and resolves with its exit status. */
export async function runInGuest(
  script: string,
  { kernel, initrd, drives }: Disks,
  accelerator: Accelerator,
  scratch: string,
): Promise<number> {
  const [consolePath, statusPath] = [join(scratch, "console"), join(scratch, "status")];
  const port = (name: string, backend: string): string[] => [
    "-chardev",
    `${backend},id=${name}`,
    "-device",
    `virtserialport,chardev=${name},name=${name}`,
  ];
  const flags = [
    machineFlags(accelerator, kernel),
    ["-initrd", initrd, "-serial", `file:${consolePath}`],
    ["-append", KERNEL_OPTIONS.join(" ")],
    ["-smbios", `type=11,value=io.systemd.credential.binary:job=${Buffer.from(script).toString("base64")}`],
    ["-device", "virtio-rng-pci", "-device", "virtio-serial-pci"],
    port("output", "stdio,signal=off"),
    port("status", `file,path=${statusPath}`),
    // What the guest writes is thrown away, so every run starts from the same disks.
    ...Object.entries(drives).map(([name, path]) => [
      "-drive",
      `if=none,id=${name},file=${path},format=raw,snapshot=on`,
      "-device",
      `virtio-blk-pci,drive=${name},serial=${name}`,
    ]),
  ].flat();

  // The parent-death signal ends the guest however this process ends.
  const qemu = spawn("setpriv", ["--pdeathsig", "KILL", "--", QEMU, ...flags], {
    stdio: ["pipe", "pipe", "inherit"],
    timeout: FINISH_WITHIN_MS,
  });
  const bootTimer = setTimeout(() => qemu.kill(), BOOT_WITHIN_MS);
  qemu.stdout.once("data", () => clearTimeout(bootTimer)).pipe(process.stdout);
  const [qemuStatus] = await once(qemu, "close");
  clearTimeout(bootTimer);
  if (qemuStatus !== 0) throw new GloveboxError("misconfigured", "QEMU failed. Fix what it says above.");

  const status = readFileSync(statusPath, "utf8");
  if (/^\d+\n$/.test(status)) return Number(status);
  const lastLines = readFileSync(consolePath, "utf8").split("\n").slice(-CONSOLE_LINES_IN_ERROR).join("\n");
  throw new GloveboxError(
    "misconfigured",
    `The guest ${qemu.killed ? "ran out of time" : "stopped"} before its tests ended. From its console:\n${lastLines}`,
  );
}
