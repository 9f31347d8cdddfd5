/** The OCI runtime's configuration: with `seccomp.ts`, all that a sandbox is allowed and shown. */
import { join } from "node:path";
import { CGROUP_MOUNT, distinct, type Folders } from "../cgroups/hierarchies.ts";
import { IDS_PER_SANDBOX } from "../id-ranges.ts";
import { SECCOMP_PROFILE } from "./seccomp.ts";

export interface Bundle {
  rootFolder: string;
  userNamespace: string;
  networkNamespace: string;
  firstId: number;
  agent: { program: string; args: string[] };
  /** Shown read-only, so that runtimes such as Node and the JVM size themselves to their limits. */
  cgroup: Folders;
  sharedMemoryMiB: number;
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

const MASKED_IN_PROC = `acpi asound cmdline diskstats fs interrupts kallsyms kcore key-users keys latency_stats
  modules partitions sched_debug schedstat scsi timer_list`;
/** The disks' entries would give away other sandboxes' ids, and how much each writes. */
const MASKED_IN_SYS = "firmware fs/ext4 devices/virtual/block devices/virtual/dmi devices/virtual/powercap";

const MASKED_PATHS = [
  ...MASKED_IN_PROC.split(/\s+/).map((name) => `/proc/${name}`),
  ...MASKED_IN_SYS.split(" ").map((name) => `/sys/${name}`),
];

const READ_ONLY_PATHS = ["/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

const AGENT_PATH = "/dev/glovebox-agent";
/** All sandboxes draw on the host's `kernel.pty.max`. */
const MAX_TERMINALS = 64;
const HARDENED = ["nosuid", "nodev", "noexec"];

const mount = (destination: string, type: string, options: string[], source = type): object => ({
  destination,
  type,
  source,
  options,
});

function cgroupMounts(cgroup: Folders): object[] {
  const bind = (target: string, source: string): object =>
    mount(target, "bind", ["bind", "ro", ...HARDENED], source);
  if (distinct(cgroup).length === 1) return [bind(CGROUP_MOUNT, cgroup.memory)];
  const { memory, pids, cpu, cpuacct, cpuset } = cgroup;
  return [
    mount(CGROUP_MOUNT, "tmpfs", ["mode=755", "size=4k", "nr_inodes=16", ...HARDENED]),
    ...Object.entries({ memory, pids, cpu, cpuacct, cpuset }).map(([name, folder]) =>
      bind(join(CGROUP_MOUNT, name), folder),
    ),
  ];
}

export function ociConfig(bundle: Bundle): object {
  const idMappings = [{ containerID: 0, hostID: bundle.firstId, size: IDS_PER_SANDBOX }];
  return {
    ociVersion: "1.0.2",
    hostname: "glovebox",
    root: { path: bundle.rootFolder },
    process: {
      args: [AGENT_PATH, ...bundle.agent.args],
      env: ["HOME=/"],
      cwd: "/",
      user: { uid: 0, gid: 0 },
      capabilities: { bounding: CAPABILITIES, effective: CAPABILITIES, permitted: CAPABILITIES },
      // sudo is setuid.
      noNewPrivileges: false,
    },
    mounts: [
      mount("/proc", "proc", HARDENED),
      mount("/sys", "sysfs", ["ro", ...HARDENED]),
      ...cgroupMounts(bundle.cgroup),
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
        `size=${bundle.sharedMemoryMiB}m`,
        "nr_inodes=16k",
      ]),
      mount(AGENT_PATH, "bind", ["bind", "ro", "nosuid", "nodev"], bundle.agent.program),
    ],
    linux: {
      namespaces: [
        { type: "user", path: bundle.userNamespace },
        { type: "network", path: bundle.networkNamespace },
        ...["pid", "mount", "ipc", "uts", "cgroup"].map((type) => ({ type })),
      ],
      uidMappings: idMappings,
      gidMappings: idMappings,
      maskedPaths: MASKED_PATHS,
      readonlyPaths: READ_ONLY_PATHS,
      seccomp: SECCOMP_PROFILE,
    },
  };
}
