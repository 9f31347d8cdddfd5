/** Builds the layers of a template that lies on `base`, each in a chroot on an overlay of what is beneath it. */
import { mkdir, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type ProgramOptions, runProgram } from "../program.ts";
import { CONFINED, countPackages, type ReportProgress } from "./bootstrap.ts";
import { chooseSources, configureApt } from "./debian-sources.ts";
import type { DerivedRecipe } from "./derived-recipe.ts";
import { buildEnvironment, transportOptions } from "./host-apt.ts";
import { readRecipe } from "./recipe.ts";

export interface Site {
  /** An empty folder. */
  scratch: string;
  /** Unpacked layers, lowest first. */
  beneath: string[];
  report: ReportProgress;
  signal: AbortSignal | undefined;
}

/** Resolves with a folder in the scratch folder: the changes, with overlayfs's marks for what they delete. */
export type BuildLayer = (recipe: DerivedRecipe, site: Site) => Promise<string>;

/** Paths are relative, because a mount's options cannot hold every name. Nothing is synced until it is packed. */
const MOUNT_ROOT = `
  umask 022
  echo glovebox > /proc/sys/kernel/hostname
  mkdir upper work root
  mount -t overlay -o "lowerdir=$0,upperdir=upper,workdir=work,metacopy=off,redirect_dir=off,index=off,volatile" overlay root
  mount -t proc -o ro proc root/proc
  mount -t tmpfs -o mode=755 tmpfs root/dev
  mount -t tmpfs -o mode=755 tmpfs root/run
  mount -t tmpfs tmpfs root/tmp
  for device in null zero full random urandom; do
    touch root/dev/$device
    mount --bind /dev/$device root/dev/$device
  done
  mkdir -m 1777 root/dev/shm root/run/lock
  ln -s /proc/self/fd root/dev/fd
  ln -s fd/0 root/dev/stdin
  ln -s fd/1 root/dev/stdout
  ln -s fd/2 root/dev/stderr
`;

/** Only dpkg runs inside. apt is the host's, so the root never holds a mirror's address or its password. */
const INSTALL = `
  mkdir archives
  mount --bind archives root/var/cache/apt/archives
  printf '#!/bin/sh\\nexit 101\\n' > root/usr/sbin/policy-rc.d
  chmod +x root/usr/sbin/policy-rc.d
  # dpkg reads them in order, and the last rule for a path counts.
  if [ -e dpkg.cfg ]; then install -m 644 dpkg.cfg root/etc/dpkg/dpkg.cfg.d/template; fi
  apt-get update -qq --error-on=any
  apt-get install --yes --no-install-recommends "$@"
  chroot root sh -ec '
    rm -f /usr/sbin/policy-rc.d /var/cache/debconf/*-old /var/lib/dpkg/*-old
    find /var/log -type f -delete'
`;

/** Only files are listed, so folders that exist keep their owners and modes. Links are followed inside the root. */
const FINISH = `
  tar --create --file files.tar --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --directory "$1" --null --files-from "$PWD/files.list"
  chroot root tar --extract --file - --directory / < files.tar
  script=$2
  shift 2
  exec chroot root env -i HOME=/root "$@" sh -ec "$script"
`;

export const installPackages: BuildLayer = async (recipe, site) => {
  const { scratch, report, signal } = site;
  report("Finding a Debian mirror");
  const base = readRecipe(join(dirname(recipe.folder), "base"));
  const transport = await transportOptions(process.env);
  const sources = await chooseSources(base, transport, scratch, process.env, signal);
  if (!sources.includes(`${base.suite}-security`))
    report("No mirror has Debian's security updates: building without them");

  const root = join(scratch, "root");
  const options = Object.entries({
    "Dir::State::status": join(root, "var/lib/dpkg/status"),
    "Dir::State::extended_states": join(root, "var/lib/apt/extended_states"),
    "Dir::Cache::archives": join(root, "var/cache/apt/archives"),
    "Dir::Log": scratch,
    "Dir::Bin::dpkg": "/usr/bin/dpkg",
    "DPkg::Chroot-Directory": root,
    "DPkg::Install::Recursive": "false",
    "DPkg::Use-Pty": "false",
  }).map(([name, value]) => `${name} "${value}";\n`);
  const config = await configureApt(sources, transport + options.join(""), scratch);
  if (recipe.dpkgOptions) await writeFile(join(scratch, "dpkg.cfg"), recipe.dpkgOptions);

  report("Reading the list of packages");
  return runOnOverlay(site, [], [INSTALL, ...recipe.packages], {
    env: { ...buildEnvironment(process.env), APT_CONFIG: config, DEBIAN_FRONTEND: "noninteractive" },
    onLine: countPackages(report),
  });
};

/** With no network, so that the recipe is all that it depends on. */
export const finish: BuildLayer = async ({ folder, files, finish: script = "", config }, site) => {
  site.report("Adding files and settings");
  await writeFile(join(site.scratch, "files.list"), files.map(({ path }) => `${path}\0`).join(""));
  const variables = Object.entries(config.env).map(([name, value]) => `${name}=${value}`);
  const from = files.length > 0 ? join(folder, "files") : folder;
  return runOnOverlay(site, ["--net"], [FINISH, from, script, ...variables], { env: buildEnvironment({}) });
};

async function runOnOverlay(
  { scratch, beneath, signal }: Site,
  namespaces: string[],
  [script, ...args]: [string, ...string[]],
  options: ProgramOptions,
): Promise<string> {
  await mkdir(join(scratch, "lower"));
  const lower = beneath.map((_, index) => `lower/${index}`);
  await Promise.all(beneath.map((folder, index) => symlink(folder, join(scratch, lower[index]!))));
  const shell = ["sh", "-ec", MOUNT_ROOT + script, lower.toReversed().join(":"), ...args];
  await runProgram([...CONFINED, "--ipc", ...namespaces, ...shell], { ...options, cwd: scratch, signal });
  return join(scratch, "upper");
}
