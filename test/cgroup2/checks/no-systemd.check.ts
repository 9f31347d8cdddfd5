import { spawn } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readConnection } from "../../../src/connection.ts";
import { GLOVEBOX } from "../../cli/launcher.ts";
import { until } from "../../support/deadlines.ts";
import { cgroupsNamed, processesIn, serverGroupOf, statusField } from "../../support/host.ts";
import { send } from "../../support/http.ts";
import { makeHome } from "../../support/server.ts";
import { sh } from "../../support/shell.ts";
import {
  cgroupFolderOf,
  createSmallSandbox,
  expectSmallLimits,
  expectSmallLimitsToBite,
  output,
  unitProperty,
} from "./guest.ts";

const UNIT = "privileged-container.service";
/** Another file's server could take the default port during a restart. */
const FLAGS = ["--pool=0", "--port=4282"];

/** Resolves with a way to run programs in it, as `docker exec` would. */
async function startContainer() {
  const settings = [`--unit=${UNIT}`, "--property=Delegate=yes", "--property=DelegateSubgroup=outside"];
  const init = ["unshare", "--pid", "--fork", "--mount-proc", "sh"];
  const script = join(import.meta.dirname, "privileged-container.sh");
  await output("systemd-run", "--collect", ...settings, "--property=KillSignal=SIGKILL", ...init, script);
  onTestFinished(async () => {
    await output("systemctl", "stop", UNIT);
    await expect.poll(() => unitProperty(UNIT, "LoadState")).toBe("not-found");
  });
  const pid = await until("the container to start", () =>
    processesIn(UNIT).find(
      (candidate) =>
        statusField(candidate, "NSpid")?.endsWith("\t1") && existsSync(`/proc/${candidate}/root/run/ready`),
    ),
  );
  // nsenter itself stays outside the PID namespace, so only its child may join the container's cgroup.
  const joinCgroup = `echo 0 > "/sys/fs/cgroup$(cut -d: -f3 /proc/${pid}/cgroup)/cgroup.procs" && exec "$@"`;
  const enter = (...namespaces: string[]) => ["nsenter", `--target=${pid}`, ...namespaces];
  return (...argv: string[]) =>
    output(...enter("--pid"), "sh", "-c", joinCgroup, "sh", ...enter("--mount", "--cgroup"), ...argv);
}

test("in a privileged container, sandboxes are limited, outlive kill -9 and leave no cgroup", async () => {
  const home = makeHome();
  const inContainer = await startContainer();
  const glovebox = (...args: string[]) => inContainer("env", `GLOVEBOX_HOME=${home.root}`, GLOVEBOX, ...args);

  await glovebox("start", ...FLAGS);
  const sandbox = await createSmallSandbox(home);
  const sleeper = await sh(sandbox, "sleep 6000 & echo $!");
  const group = serverGroupOf(sandbox.sandboxId);
  expect(cgroupFolderOf(sandbox)).toContain(`/${UNIT}/container/${group}/`);

  await inContainer("kill", "-KILL", String(readConnection(home, 0)!.pid));
  await glovebox("start", ...FLAGS);

  expectSmallLimits(sandbox);
  await expectSmallLimitsToBite(sandbox);
  expect(await sh(sandbox, `ps -o args= -p ${sleeper}`)).toBe("sleep 6000");
  // The server has left the cgroup that carries the container's limit, and must still keep within it.
  const { url, apiKey } = readConnection(home, 0)!;
  const { body } = await send("GET", `${url}/capabilities`, { headers: { "X-API-Key": apiKey } });
  expect(body.lanes[0].limits.max.memoryMB).toBeLessThan(2048);

  await glovebox("stop", "--kill");
  expect(cgroupsNamed(group)).toEqual([]);
});

test("a container whose cgroup holds a process from outside it is refused, with the reason", async () => {
  const inContainer = await startContainer();
  const outsider = spawn("sleep", ["6000"]);
  writeFileSync(join(cgroupsNamed(UNIT)[0]!, "container/cgroup.procs"), String(outsider.pid));

  await expect(
    inContainer("env", `GLOVEBOX_HOME=${makeHome().root}`, GLOVEBOX, "doctor"),
  ).rejects.toMatchObject({
    stdout: expect.stringMatching(/container: unavailable.*cannot be moved.*PID namespace/s),
  });
});
