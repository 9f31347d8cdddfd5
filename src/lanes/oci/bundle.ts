/** What the configuration of every OCI runtime says. Each lane adds its own mounts and namespaces. */
import { join } from "node:path";
import { ROOT, STAGE } from "../container/stage.ts";
import type { Step } from "../steps.ts";

export interface Bundle {
  agentProgram: string;
  agentArguments: (string | number)[];
  /** For the agent alone, which keeps them from all that it starts. */
  extraCapabilities?: string[];
  sharedMemoryMiB: number;
  mounts: object[];
  linux: object;
}

/** Enough for sudo, package managers and servers. They apply to the sandbox's own user namespace only. */
const CAPABILITIES = [
  "CAP_CHOWN",
  "CAP_DAC_OVERRIDE",
  "CAP_FOWNER",
  "CAP_FSETID",
  "CAP_KILL",
  "CAP_NET_BIND_SERVICE",
  "CAP_SETFCAP",
  "CAP_SETGID",
  "CAP_SETPCAP",
  "CAP_SETUID",
  "CAP_SYS_CHROOT",
];

export const AGENT_PATH = "/dev/glovebox-agent";
const STAGED_AGENT = join(STAGE, "agent");
/** All sandboxes draw on the host's `kernel.pty.max`. */
const MAX_TERMINALS = 64;
export const HARDENED = ["nosuid", "nodev", "noexec"];

export const mount = (destination: string, type: string, options: string[], source = type): object => ({
  destination,
  type,
  source,
  options,
});

/** They make `STAGE` a bundle. */
export function bundleSteps(bundle: Bundle): Step[] {
  return [
    ["bind-file", bundle.agentProgram, STAGED_AGENT],
    ["create", join(STAGE, "config.json"), JSON.stringify(configOf(bundle))],
  ];
}

function configOf({
  agentArguments,
  extraCapabilities = [],
  sharedMemoryMiB,
  mounts,
  linux,
}: Bundle): object {
  const capabilities = [...CAPABILITIES, ...extraCapabilities];
  return {
    ociVersion: "1.0.2",
    hostname: "glovebox",
    root: { path: ROOT },
    process: {
      args: [AGENT_PATH, ...agentArguments.map(String)],
      env: ["HOME=/"],
      cwd: "/",
      user: { uid: 0, gid: 0 },
      capabilities: { bounding: capabilities, effective: capabilities, permitted: capabilities },
      // sudo is setuid.
      noNewPrivileges: false,
    },
    mounts: [
      mount("/proc", "proc", HARDENED),
      mount("/sys", "sysfs", ["ro", ...HARDENED]),
      mount("/dev", "tmpfs", ["nosuid", "mode=755", "size=1m", "nr_inodes=256"]),
      mount("/dev/pts", "devpts", [
        "nosuid",
        "noexec",
        "newinstance",
        "ptmxmode=666",
        "mode=620",
        "gid=5",
        `max=${MAX_TERMINALS}`,
      ]),
      mount("/dev/shm", "tmpfs", [
        "nosuid",
        "nodev",
        "mode=1777",
        `size=${sharedMemoryMiB}m`,
        "nr_inodes=16k",
      ]),
      mount(AGENT_PATH, "bind", ["bind", "ro", "nosuid", "nodev"], STAGED_AGENT),
      ...mounts,
    ],
    linux,
  };
}
