/** The bare OCI runtime: a sandbox's namespaces and seccomp profile, with no cgroup, disk, overlay or agent. */
import { mkdirSync, writeFileSync } from "node:fs";
import { chmod } from "node:fs/promises";
import { join } from "node:path";
import type { Runtime } from "../../src/lanes/container/runtime.ts";
import { SECCOMP_PROFILE } from "../../src/lanes/oci/seccomp.ts";
import { findProgram } from "../../src/lanes/programs.ts";
import { GREET } from "../greeting.ts";
import type { Contender } from "../sampling.ts";
import { findBaseImage } from "./base-image.ts";
import { type Launcher, startLauncher } from "./launcher.ts";

const ID_MAPPINGS = [{ containerID: 0, hostID: 100_000, size: 65_536 }];

function bundleConfig(root: string): object {
  return {
    ociVersion: "1.0.2",
    root: { path: root },
    process: { args: GREET.split(" "), env: ["PATH=/usr/bin", "HOME=/"], cwd: "/", user: { uid: 0, gid: 0 } },
    mounts: [
      { destination: "/proc", type: "proc", source: "proc" },
      { destination: "/sys", type: "sysfs", source: "sysfs", options: ["ro", "nosuid", "nodev", "noexec"] },
      { destination: "/dev", type: "tmpfs", source: "tmpfs", options: ["nosuid", "mode=755"] },
      { destination: "/dev/pts", type: "devpts", source: "devpts", options: ["newinstance"] },
    ],
    linux: {
      namespaces: ["user", "pid", "mount", "ipc", "uts", "cgroup", "network"].map((type) => ({ type })),
      uidMappings: ID_MAPPINGS,
      gidMappings: ID_MAPPINGS,
      seccomp: SECCOMP_PROFILE,
    },
  };
}

export async function startBareRuntime(folder: string, runtime: Runtime): Promise<Launcher> {
  // The container's root user cannot enter the images folder, so the layer is bound where it can.
  const root = join(folder, "root");
  await chmod(folder, 0o711);
  mkdirSync(root);
  writeFileSync(join(folder, "config.json"), JSON.stringify(bundleConfig(root)));
  const flags = [`--root=${join(folder, "state")}`, ...runtime.globalFlags];
  return startLauncher({
    folder,
    preparation: [
      ["run", findProgram("mount")!, "--bind", (await findBaseImage()).root, root],
      ["make-read-only", root],
      ...runtime.preparation,
    ],
    command: [runtime.program, ...flags, "run", `--bundle=${folder}`, "{}"],
  });
}

export function bareRuns(bareRuntime: Launcher): Contender {
  return { sample: async () => ({ "bare runtime": await bareRuntime.run() }) };
}
