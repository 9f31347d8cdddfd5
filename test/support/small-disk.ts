/** A host whose disk a test can fill. */
import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, statfsSync } from "node:fs";
import { basename, join } from "node:path";
import { MiB } from "./host.ts";
import type { TestServer } from "./server.ts";

export const run = (program: string, ...args: string[]) => execFileSync(program, args, { stdio: "pipe" });

/** Restarts the server with these of its folders on one small disk. */
export async function onSmallDisk(server: TestServer, sizeMiB: number, folder: string, ...others: string[]) {
  await server.stop();
  const [image, filler] = [join(server.home.root, "small-disk.ext4"), join(folder, "filler")];
  run("mke2fs", "-q", "-t", "ext4", "-m", "0", "-E", "lazy_journal_init=1", image, `${sizeMiB}m`);
  run("mount", "-o", "loop,noinit_itable", image, folder);
  for (const other of others) {
    const part = join(folder, basename(other));
    mkdirSync(part);
    run("mount", "--bind", part, other);
  }
  const unmount = () => run("umount", "--lazy", ...others, folder);
  await server.restart().catch((error) => {
    unmount();
    throw error;
  });

  function clear(): void {
    rmSync(filler, { force: true });
    run("sync", "-f", folder);
  }

  return {
    clear,
    leaveFree(mib: number): void {
      clear();
      const { bavail, bsize } = statfsSync(folder);
      run("fallocate", "-l", String(bavail * bsize - mib * MiB), filler);
    },
    [Symbol.asyncDispose]: () => server.stop({ killSandboxes: true }).finally(unmount),
  };
}
