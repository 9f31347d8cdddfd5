/** gVisor's place on the host, and what Glovebox does where it differs from Linux. */
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { processesIn } from "../support/host.ts";
import { attempt, background, failureOf, sh } from "../support/shell.ts";
import { expectJailed } from "./jail.ts";

const AS_ROOT = { user: "root" };

test("the kernel is gVisor's, and is jailed", async ({ sandbox }) => {
  const isKernel = (pid: number) => readFileSync(`/proc/${pid}/cmdline`, "utf8").startsWith("runsc-sandbox");

  expectJailed(processesIn(sandbox.sandboxId).find(isKernel)!, ["user"]);
  expect(await sh(sandbox, "dmesg")).toContain("gVisor");
});

test("sudo's stand-in leaves the decision to sudoers, and the loader distrusts the caller", async ({
  sandbox,
}) => {
  await sh(sandbox, "useradd --create-home guest", AS_ROOT);

  expect(await attempt(sandbox, "sudo -n id", { user: "guest" })).toMatchObject({ exitCode: 1, stdout: "" });
  expect(
    await attempt(
      sandbox,
      "echo in | LD_PRELOAD=/tmp/none.so sudo sh -c 'cat; id -u; echo $SUDO_USER; exit 7'",
    ),
  ).toMatchObject({
    exitCode: 7,
    stdout: "in\n0\nuser\n",
    stderr: "",
  });
});

test("a deleted file in use keeps memory from being copied, but not from being paused", async ({
  sandbox,
}) => {
  const holder = await background(sandbox, "exec 3> held; rm held; echo ready; exec sleep 600");
  await expect.poll(() => holder.stdout).toBe("ready\n");

  expect((await failureOf(sandbox.createSnapshot({ mode: "full" }))).message).toMatch(/held.*deleted/);

  await sandbox.pause();
  await sandbox.connect();
  expect(await sandbox.commands.list()).toMatchObject([{ pid: holder.pid }]);
});
