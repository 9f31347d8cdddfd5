/** A bare restore: a sandbox's own QEMU, flags and saved memory, with no jail, cgroup, renewal, record or HTTP. */
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  closeSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Guest } from "../../src/guest/guest.ts";
import { dialLine, openToWrite } from "../../src/lanes/line.ts";
import { Control } from "../../src/lanes/microvm/control.ts";
import { thawPlan } from "../../src/lanes/microvm/guest-plans.ts";
import { Monitor } from "../../src/lanes/microvm/monitor.ts";
import { IN_JAIL, OWN_FILES } from "../../src/lanes/microvm/qemu.ts";
import { expectGreeting, GREET } from "../greeting.ts";
import type { Contender } from "../sampling.ts";
import { makeScratch } from "../scratch.ts";
import { findBaseImage } from "./base-image.ts";

const VM_FOLDER = dirname(IN_JAIL.own);
const PATIENCE_MS = 30_000;

/** `pid` is the QEMU of a sandbox that was restored from the memory in `savedFolder`, and that stays meanwhile. */
export async function bareQemuRestores(pid: number, savedFolder: string): Promise<Contender> {
  const jail = `/proc/${pid}/root`;
  const argv = readFileSync(`/proc/${pid}/cmdline`, "utf8")
    .replace("share=off", "$&,readonly=on,rom=off")
    .split("\0")
    .slice(0, -1);
  const { env, cwd } = await findBaseImage();
  const command = {
    argv: ["/bin/bash", "-l", "-c", GREET],
    env,
    user: env.USER,
    cwd,
    stdin: false,
    description: "",
  };
  return {
    async sample() {
      using folder = makeScratch();
      const moved = (text: string): string => text.replaceAll(`${VM_FOLDER}/`, `${folder.path}/`);
      const own = moved(IN_JAIL.own);
      layOut(jail, savedFolder, moved);

      const libraries = join(jail, "usr/lib/x86_64-linux-gnu");
      const loader = ["--library-path", libraries];
      const startedAt = performance.now();
      const qemu = spawn(
        join(jail, "usr/lib64/ld-linux-x86-64.so.2"),
        [
          ...loader,
          jail + argv[0],
          ...["qemu", "seabios"].flatMap((name) => ["-L", join(jail, "usr/share", name)]),
          ...argv.slice(1).map(moved),
        ],
        { env: { QEMU_MODULE_DIR: join(libraries, "qemu") }, stdio: ["ignore", "ignore", "inherit"] },
      );
      const exited = once(qemu, "exit");
      try {
        for (const port of ["monitor", "bell"])
          while (qemu.exitCode === null && !isHeld(join(own, `${port}.in`))) await nextTurn();
        await new Monitor(own).ask("cont");
        await new Control(own).run(thawPlan(), PATIENCE_MS);
        const guest = new Guest(dialLine(own)!, () => undefined);
        for await (const event of (await guest.commands.start(command, { wholeCharacters: false })).events) {
          if (event.type !== "output") continue;
          expectGreeting("bare QEMU", event.bytes.toString());
          return { bare: performance.now() - startedAt };
        }
        throw new Error("Bare QEMU gave no output.");
      } finally {
        qemu.kill("SIGKILL");
        await exited;
      }
    },
  };
}

function isHeld(pipe: string): boolean {
  const fd = openToWrite(pipe);
  if (fd !== undefined) closeSync(fd);
  return fd !== undefined;
}

function layOut(jail: string, savedFolder: string, moved: (text: string) => string): void {
  const own = moved(IN_JAIL.own);
  mkdirSync(own);
  execFileSync("cp", ["--sparse=always", join(savedFolder, "disk"), moved(IN_JAIL.disk)]);
  for (const name of readdirSync(jail + VM_FOLDER)) {
    const path = join(VM_FOLDER, name);
    if (!existsSync(moved(path))) symlinkSync(jail + path, moved(path));
  }
  const pipes = readdirSync(jail + IN_JAIL.own).filter((name) => /\.(in|out)$/.test(name));
  execFileSync("mkfifo", pipes, { cwd: own });
  const original = (name: string): string => join(jail, IN_JAIL.own, name);
  writeFileSync(join(own, OWN_FILES.extents), moved(readFileSync(original(OWN_FILES.extents), "utf8")));
  writeFileSync(join(own, OWN_FILES.export), "");
  truncateSync(join(own, OWN_FILES.export), statSync(original(OWN_FILES.export)).size);
}
