/** Everything that starting a container takes, as data. */
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import type { GroupLimits, SandboxGroup } from "../cgroups/sandbox-group.ts";
import { IDS_PER_SANDBOX } from "../id-ranges.ts";
import { ociConfig } from "../oci/config.ts";
import type { Step } from "../steps.ts";
import type { Runtime } from "./runtime.ts";
import { DISK, ROOT, STAGE, stageSteps, USER_NAMESPACE } from "./stage.ts";

export const SOCKET_NAME = "agent.sock";

const LISTENER_FD = 3;
const NETWORK_NAMESPACE = join(STAGE, "network-namespace");
const PID_FILE = join(STAGE, "pid");
const BOOT_ID = join(STAGE, "boot-id");
const CAPTURE_FD_COUNT = 3;

/** The sandbox would otherwise inherit the server's. runc cannot set them itself without CAP_SYS_RESOURCE. */
const RESOURCE_LIMITS: Step[] = [
  ["limit", "nofile", 65_536],
  // Only 1, and not 0, keeps the kernel from handing each crash to the host's core dump handler.
  ["limit", "core", 1],
  ["limit", "rtprio", 0],
  ["limit", "nice", 0],
];

export interface Container {
  id: string;
  /** Holds the disk and the socket. */
  folder: string;
  firstId: number;
  group: SandboxGroup;
  limits: GroupLimits;
  sharedMemoryMiB: number;
  /** They leave the disk mounted at `DISK`. */
  diskSteps: Step[];
  layerFolders: string[];
  /** They come once the root is mounted. */
  volumeSteps: Step[];
  agentProgram: string;
  runtime: Runtime;
  runtimeStateFolder: string;
}

export function planContainer(container: Container): Step[] {
  const { id, folder, firstId, group, runtime } = container;
  const { oomEvents, joinAgent, joinWork } = group.agentFiles();
  const inherited: Step[] = [
    ["listen", folder, SOCKET_NAME, LISTENER_FD],
    ["open", oomEvents, "read", LISTENER_FD + 1],
    ...[...joinAgent, ...joinWork].map((path, index): Step => [
      "open",
      path,
      "write",
      LISTENER_FD + 2 + index,
    ]),
  ];
  const captureFd = LISTENER_FD + inherited.length;
  const agent = { program: join(STAGE, "agent"), args: [joinAgent.length, captureFd].map(String) };
  const config = ociConfig({
    rootFolder: ROOT,
    userNamespace: USER_NAMESPACE,
    networkNamespace: NETWORK_NAMESPACE,
    firstId,
    agent,
    cgroup: group.work,
    sharedMemoryMiB: container.sharedMemoryMiB,
  });
  const flags = [`--root=${container.runtimeStateFolder}`, ...runtime.globalFlags];
  return [
    ...group.creationSteps(container.limits),
    ...inherited,
    ...stageSteps(),
    ...container.diskSteps,
    ["namespaces", USER_NAMESPACE, NETWORK_NAMESPACE, firstId, IDS_PER_SANDBOX],
    ...rootSteps(container),
    ...container.volumeSteps,
    ...runtime.readsFiles.map((path): Step => ["require-plain", path, ROOT]),
    ["bind-file", container.agentProgram, agent.program],
    ["create", join(STAGE, "config.json"), JSON.stringify(config)],
    // The runtime starts in `work`, which so becomes the root of the sandbox's cgroup namespace.
    ...group.joinWorkSteps(),
    ...networkSteps(firstId, captureFd),
    ...RESOURCE_LIMITS,
    ...runtime.preparation,
    [
      "run",
      runtime.program,
      ...flags,
      "run",
      "--detach",
      `--bundle=${STAGE}`,
      `--pid-file=${PID_FILE}`,
      `--preserve-fds=${inherited.length + CAPTURE_FD_COUNT}`,
      id,
    ],
    // Programs tell by this that their old locks and pid files are stale. runc refuses to mount it itself.
    ["create", BOOT_ID, `${randomUUID()}\n`],
    ["cover-inside", "/proc/sys/kernel/random/boot_id", BOOT_ID, PID_FILE],
  ];
}

/** The settings are those of the sandbox's namespace, which the first step enters. */
function networkSteps(firstId: number, captureFd: number): Step[] {
  const settings = {
    ip_unprivileged_port_start: 0,
    ping_group_range: `${firstId} ${firstId + IDS_PER_SANDBOX - 1}`,
    // A connection to some host's port 8000 would otherwise keep the sandbox's own port 8000 busy after it closed.
    tcp_max_tw_buckets: 0,
    // Loopback loses nothing, and the pacing of an algorithm such as BBR would only cost time.
    tcp_congestion_control: "reno",
  };
  return [
    ["capture", NETWORK_NAMESPACE, captureFd],
    ...Object.entries(settings).map(([name, value]): Step => ["write", `/proc/sys/net/ipv4/${name}`, value]),
  ];
}

/** Layers and the disk store unshifted ids. Idmapped mounts show them shifted into the sandbox's range. */
function rootSteps({ firstId, layerFolders }: Container): Step[] {
  const shifted = join(STAGE, "writable");
  const layers = layerFolders.map((source, index) => ({ source, target: join(STAGE, `layer-${index}`) }));
  const lower = layers.map(({ target }) => target).toReversed();
  const overlayOptions = `lowerdir=${lower.join(":")},upperdir=${shifted}/upper,workdir=${shifted}/work,metacopy=off,redirect_dir=off,index=off`;
  const mkdirs = (...paths: string[]): Step[] => paths.map((path) => ["mkdir", path, 0o755]);
  return [
    ...mkdirs(shifted, ROOT, ...lower),
    ["bind-idmapped", DISK, shifted, USER_NAMESPACE],
    ...layers.map(({ source, target }): Step => [
      "bind-idmapped",
      source,
      target,
      USER_NAMESPACE,
      "read-only",
    ]),
    ["mount-overlay", ROOT, overlayOptions, firstId],
  ];
}
