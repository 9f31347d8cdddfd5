/** A VM reaches its volumes through a virtiofsd, which has them as a container would, and nothing else. */
import { join } from "node:path";
import { findBucketHost } from "../container/buckets.ts";
import { NETWORK_NAMESPACE, ROOT, stageSteps, USER_NAMESPACE } from "../container/stage.ts";
import { countBuckets, volumeSteps } from "../container/volumes.ts";
import { IDS_PER_SANDBOX } from "../id-ranges.ts";
import { MIB } from "../lane.ts";
import type { Step } from "../steps.ts";
import { bind, jailSteps, tmpfs } from "./jail.ts";
import { OWN_FILES } from "./qemu.ts";
import type { Shared } from "./shared.ts";
import type { Launch, Site } from "./vmm-plans.ts";

/** Where files wait on their way to a bucket. The host mounts it, so no guest ever has it. */
export const BUCKET_SCRATCH = "bucket-scratch";

const SHARED = "/shared";

/** Uncached, because other sandboxes write to a volume too. */
const VIRTIOFSD =
  `/usr/libexec/virtiofsd --fd=3 --shared-dir=${SHARED} --sandbox=none --cache=never --allow-mmap --xattr
  --inode-file-handles=never --modcaps=-mknod --rlimit-nofile=0 --log-level=off`.split(/\s+/);

/** It acts as whichever user the guest names, and drops the last itself. They apply to the sandbox's own user namespace only. */
const CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETFCAP", "SETGID", "SETUID", "SETPCAP"];

export function volumesJailOf(id: string): string {
  return `${id}-volumes`;
}

/** The guest finds each volume in a folder that is named by its index. */
export async function volumesPlan(
  shared: Shared,
  site: Site,
  { mounts, diskBytes }: Launch,
): Promise<Step[]> {
  const { id, own, firstId, group } = site;
  const bucketHost = countBuckets(mounts) > 0 ? await findBucketHost(shared.programsFolder) : undefined;
  const numbered = mounts.map((mount, index) => ({ ...mount, path: `/${index}` }));
  return [
    ["listen", own, OWN_FILES.volumes, 3],
    ...stageSteps(),
    ...(bucketHost ? shared.disks.creationSteps(join(own, BUCKET_SCRATCH), diskBytes / MIB, false) : []),
    ["namespaces", USER_NAMESPACE, NETWORK_NAMESPACE, firstId, IDS_PER_SANDBOX],
    ["mkdir", ROOT, 0o755],
    ...volumeSteps(numbered, { firstId, group, bucketHost }),
    ...group.joinWorkSteps(),
    ...jailSteps(shared, {
      name: volumesJailOf(id),
      kitFolder: shared.kit.folder,
      argv: VIRTIOFSD,
      uid: 0,
      capabilities: CAPABILITIES.map((name) => `CAP_${name}`),
      mounts: [
        tmpfs(SHARED),
        ...numbered.map(({ path, isReadOnly }) => bind(ROOT + path, SHARED + path, isReadOnly ? "ro" : "rw")),
      ],
      userNamespace: { path: USER_NAMESPACE, firstId, idCount: IDS_PER_SANDBOX },
      readsSettings: true,
      hasBoundedDisks: true,
      inherited: 1,
    }),
  ];
}
