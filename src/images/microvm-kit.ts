/**
 * The microvm lane's kit:
 * - `root/`: all that the jails of QEMU, virtiofsd and mkfs.erofs see of a system
 * - `vmlinux`: the guest's kernel, as an ELF file, which QEMU starts with no decompression
 * - `modules/`: what the guest loads before it has a disk, named in the order to load them
 * - `tools.erofs`: the /usr of the guest's init, with tar, modprobe and every module
 */
import {
  chmod,
  copyFile,
  mkdir,
  readdir,
  readFile,
  readlink,
  rename,
  symlink,
  writeFile,
} from "node:fs/promises";
import { basename, dirname, join, resolve as resolvePath } from "node:path";
import { runProgram } from "../program.ts";
import { linkIntoUsr, type Versions } from "./debian-archive.ts";
import { buildEnvironment } from "./host-apt.ts";
import type { KitRecipe } from "./kit-recipe.ts";

const KERNEL = "linux-image-cloud-amd64";
const KERNEL_OF_RELEASE = /^linux-image-(\d\S*-cloud-amd64)$/;
const PROGRAMS = ["qemu-system-x86", "virtiofsd", "erofs-utils", "tar", "kmod", "xz-utils"];

const QEMU = "usr/bin/qemu-system-x86_64";
const JAILED = [QEMU, "usr/libexec/virtiofsd", "usr/bin/mkfs.erofs"];
const FIRMWARE = [
  ...["bios-microvm.bin", "bios-256k.bin", "bios.bin"].map((name) => `usr/share/seabios/${name}`),
  ...["qboot.rom", "pvh.bin", "linuxboot_dma.bin", "kvmvapic.bin"].map((name) => `usr/share/qemu/${name}`),
];
const MOUNT_POINTS = ["dev", "proc", "tmp", "vm", "shared", "layer", "out"];
const FIRST_MODULES = ["virtio_mmio", "virtio_blk", "erofs", "overlay", "virtio_balloon"];
const LOADER = "/lib64/ld-linux-x86-64.so.2";
/** No time, owner, label or random id gets into the image. */
const REPRODUCIBLY = ["-T0", "-U00000000-0000-0000-0000-000000000000", "--all-root", "-x-1"];

export const MICROVM_KIT: KitRecipe = {
  revision: 1,
  architectures: ["x64"],
  packages: [...PROGRAMS, KERNEL],
  program: `root/${QEMU}`,
  canEmulate: true,

  async choose(resolve) {
    // The rest of what the kernel depends on makes an initramfs.
    const kernel = Object.entries(await resolve([KERNEL])).filter(([name]) => KERNEL_OF_RELEASE.test(name));
    return { ...(await resolve(PROGRAMS)), ...Object.fromEntries(kernel) };
  },

  describe: (chosen) => ({
    ...Object.fromEntries(PROGRAMS.map((name) => [name, chosen[name]!])),
    kernel: releaseIn(chosen),
  }),

  async assemble(tree, kit, { kernel: release }) {
    await linkIntoUsr(tree);
    await makeJailRoot(tree, join(kit, "root"));
    await extractElfKernel(join(tree, `boot/vmlinuz-${release}`), join(kit, "vmlinux"));
    await indexModules(tree, release!);
    await copyFirstModules(tree, release!, join(kit, "modules"));
    await makeTools(tree, join(kit, "tools.erofs"));
  },
};

function releaseIn(chosen: Versions): string {
  return Object.keys(chosen).flatMap((name) => KERNEL_OF_RELEASE.exec(name)?.[1] ?? [])[0]!;
}

/** The host need not have these programs, and another version would give other files. */
function runIn(tree: string, argv: string[]): Promise<string[]> {
  return runProgram(["chroot", tree, ...argv], { env: buildEnvironment({}) });
}

/** Copies programs, the libraries that they load, and nothing else, each to its own path beneath `root`. */
async function copyPrograms(tree: string, programs: string[], root: string): Promise<void> {
  const libraries = new Set([`usr${LOADER}`]);
  for (const program of programs) {
    const listing = (await runIn(tree, [LOADER, "--list", `/${program}`])).join("\n");
    for (const [, path] of listing.matchAll(/ => (?:\/usr)?(\/\S+)/g)) libraries.add(`usr${path}`);
  }
  await copyFiles(tree, [...programs, ...libraries], root);
}

/** Links are followed inside the tree. A copy is never setuid. */
async function copyFiles(tree: string, paths: string[], root: string): Promise<void> {
  for (const path of paths) {
    await mkdir(dirname(join(root, path)), { recursive: true });
    await copyFile(await resolveIn(tree, path), join(root, path));
  }
}

async function resolveIn(tree: string, path: string): Promise<string> {
  const target = await readlink(join(tree, path)).catch(() => undefined);
  return target === undefined ? join(tree, path) : resolveIn(tree, resolvePath("/", dirname(path), target));
}

async function makeJailRoot(tree: string, root: string): Promise<void> {
  await copyPrograms(tree, JAILED, root);
  await copyFiles(tree, FIRMWARE, root);
  await linkIntoUsr(root);
  for (const folder of MOUNT_POINTS) await mkdir(join(root, folder));
  await runProgram(["chmod", "-R", "a+rX,go-w,ug-s", root]);
}

/** The x86 boot protocol's header says where the compressed kernel lies. Its last four bytes are its size. */
async function extractElfKernel(bzImage: string, path: string): Promise<void> {
  const image = await readFile(bzImage);
  const start = (image.readUInt8(0x1f1) + 1) * 512 + image.readUInt32LE(0x248);
  await writeFile(`${bzImage}.zst`, image.subarray(start, start + image.readUInt32LE(0x24c) - 4));
  await runProgram(["zstd", "--decompress", "--quiet", `${bzImage}.zst`, "-o", path]);
  await chmod(path, 0o644);
}

/** Uncompressed, because an emulated guest is slow to decompress. */
async function indexModules(tree: string, release: string): Promise<void> {
  const folder = `/usr/lib/modules/${release}`;
  const names = await readdir(join(tree, folder), { recursive: true });
  const compressed = names.filter((name) => name.endsWith(".ko.xz")).map((name) => join(folder, name));
  await runIn(tree, ["xz", "--decompress", "--no-sync", ...compressed]);
  await runIn(tree, ["depmod", release]);
}

async function copyFirstModules(tree: string, release: string, folder: string): Promise<void> {
  const query = ["modprobe", "--set-version", release, "--show-depends", "--all", ...FIRST_MODULES];
  const paths = new Set((await runIn(tree, query)).flatMap((line) => /^insmod (\S+)/.exec(line)?.[1] ?? []));
  await mkdir(folder);
  for (const [index, path] of [...paths].entries())
    await copyFile(join(tree, path), join(folder, `${String(index + 1).padStart(2, "0")}-${basename(path)}`));
}

async function makeTools(tree: string, path: string): Promise<void> {
  const usr = join(tree, "tools/usr");
  await copyPrograms(tree, ["usr/bin/tar", "usr/bin/kmod"], dirname(usr));
  await mkdir(join(usr, "sbin"));
  await symlink("../bin/kmod", join(usr, "sbin/modprobe"));
  await rename(join(tree, "usr/lib/modules"), join(usr, "lib/modules"));
  await runIn(tree, ["mkfs.erofs", "--quiet", ...REPRODUCIBLY, "/tools.erofs", "/tools/usr"]);
  await rename(join(tree, "tools.erofs"), path);
  await chmod(path, 0o644);
}
