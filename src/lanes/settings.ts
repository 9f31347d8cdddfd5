/** Settings of the kernel's that every sandbox gets, whichever kernel it has. */
import { IDS_PER_SANDBOX } from "./id-ranges.ts";
import type { Step } from "./steps.ts";

/** The sandbox would otherwise inherit the server's. runc cannot set them itself without CAP_SYS_RESOURCE. */
export const RESOURCE_LIMITS: Step[] = [
  ["limit", "nofile", 65_536],
  // Only 1, and not 0, keeps the kernel from handing each crash to the host's core dump handler.
  ["limit", "core", 1],
  ["limit", "rtprio", 0],
  ["limit", "nice", 0],
];

/** For the network namespace that the plan is in. */
export function networkSettings(firstId: number): Step[] {
  const settings = {
    ip_unprivileged_port_start: 0,
    ping_group_range: `${firstId} ${firstId + IDS_PER_SANDBOX - 1}`,
    // A connection to some host's port 8000 would otherwise keep the sandbox's own port 8000 busy after it closed.
    tcp_max_tw_buckets: 0,
    // Loopback loses nothing, and the pacing of an algorithm such as BBR would only cost time.
    tcp_congestion_control: "reno",
  };
  return Object.entries(settings).map(([name, value]) => ["write", `/proc/sys/net/ipv4/${name}`, value]);
}
