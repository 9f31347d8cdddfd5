/** A bare restore: `runsc restore` of a shell that waits for a line, with no namespace, cgroup, disk or agent of ours. */
import { type ChildProcessByStdio, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Readable, Writable } from "node:stream";
import { findRunsc } from "../../src/lanes/gvisor/runsc.ts";
import { TEST_IMAGES } from "../../test/support/server.ts";
import { expectGreeting, GREET } from "../greeting.ts";
import type { Contender } from "../sampling.ts";
import { findBaseImage } from "./base-image.ts";

const NAME = "bare";

export async function bareRunscRestores(folder: string): Promise<Contender> {
  const [{ path: runsc }, { root, uid, cwd, env }] = await Promise.all([
    findRunsc(TEST_IMAGES),
    findBaseImage(),
  ]);
  const flags = [
    `--root=${join(folder, "state")}`,
    "--platform=systrap",
    "--ignore-cgroups",
    "--overlay2=none",
    "--network=none",
  ];
  const image = join(folder, "image");
  mkdirSync(image);
  const config = {
    ociVersion: "1.0.2",
    root: { path: root, readonly: true },
    process: {
      args: ["/bin/sh", "-c", `while read -r line; do /bin/bash -l -c '${GREET}'; done`],
      env: Object.entries(env).map(([name, value]) => `${name}=${value}`),
      cwd,
      user: { uid, gid: uid },
    },
  };
  writeFileSync(join(folder, "config.json"), JSON.stringify(config));

  /** Resolves to the time until the shell has answered. `then` comes before it is ended. */
  async function answerFrom(args: string[], then?: () => unknown): Promise<number> {
    const startedAt = performance.now();
    // A mount namespace takes with it what runsc mounts in its state folder.
    const child: ChildProcessByStdio<Writable, Readable, null> = spawn(
      "unshare",
      ["--mount", runsc, ...flags, ...args, `--bundle=${folder}`, NAME],
      { stdio: ["pipe", "pipe", "inherit"] },
    );
    const exited = once(child, "exit");
    try {
      child.stdin.write("\n");
      const [output] = await Promise.race([once(child.stdout, "data"), exited]);
      const ms = performance.now() - startedAt;
      expectGreeting("bare runsc", String(output));
      then?.();
      return ms;
    } finally {
      child.stdin.end();
      await exited;
      execFileSync(runsc, [...flags, "delete", "--force", NAME]);
    }
  }

  await answerFrom(["run"], () =>
    execFileSync(runsc, [...flags, "checkpoint", "--compression=none", `--image-path=${image}`, NAME]),
  );
  return { sample: async () => ({ bare: await answerFrom(["restore", `--image-path=${image}`]) }) };
}
