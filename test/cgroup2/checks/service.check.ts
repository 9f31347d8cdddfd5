import { basename } from "node:path";
import { expect, test } from "vitest";
import { readConnection } from "../../../src/connection.ts";
import { GLOVEBOX } from "../../cli/launcher.ts";
import { until } from "../../support/deadlines.ts";
import { cgroupsNamed } from "../../support/host.ts";
import { makeHome } from "../../support/server.ts";
import { sh } from "../../support/shell.ts";
import {
  createSmallSandbox,
  expectSmallLimits,
  expectSmallLimitsToBite,
  expectStopToRemove,
  output,
  scopeOf,
  unitProperty,
} from "./guest.ts";

/** Another file's server could take the default port during a restart. */
const FLAGS = ["--pool=0", "--port=4281"];

/** A server as a systemd service with default settings, so stopping it kills all that is in its cgroup. */
function makeService() {
  const home = makeHome();
  const unit = `server-${basename(home.root)}.service`;
  const isGone = async () => (await unitProperty(unit, "LoadState")) === "not-found";
  return {
    home,
    unit,
    async start() {
      const settings = ["--collect", `--unit=${unit}`, `--setenv=GLOVEBOX_HOME=${home.root}`];
      await output("systemd-run", "--service-type=exec", ...settings, GLOVEBOX, "serve", ...FLAGS);
      const pid = Number(await unitProperty(unit, "MainPID"));
      await until("the server to listen", () => readConnection(home, 0)?.pid === pid);
    },
    async end(systemctlArgs: string[]) {
      await output("systemctl", ...systemctlArgs, unit);
      await until("systemd to remove the service", isGone);
    },
  };
}

/** It says "Deactivated successfully" only of a unit that neither failed nor had to be waited out. */
async function journalOf(unit: string): Promise<string> {
  await output("journalctl", "--sync");
  return output("journalctl", `--unit=${unit}`);
}

test("a sandbox and its limits outlive systemctl stop, kill -9 and systemd's reloads", async () => {
  const service = makeService();
  await service.start();
  const sandbox = await createSmallSandbox(service.home);
  const sleeper = await sh(sandbox, "sleep 6000 & echo $!");
  const scope = scopeOf(sandbox);

  for (const how of [["stop"], ["kill", "--signal=KILL", "--kill-whom=main"]]) {
    await service.end(how);
    await output("systemctl", "daemon-reload");
    expectSmallLimits(sandbox);
    await service.start();
    await output("systemctl", "daemon-reload");

    // systemd stops most units when one of their processes runs out of memory.
    await expectSmallLimitsToBite(sandbox);
    expect(await sh(sandbox, `ps -o args= -p ${sleeper}`)).toBe("sleep 6000");
  }
  expect(scopeOf(await createSmallSandbox(service.home))).toBe(scope);

  await expectStopToRemove(service.home, scope);
});

test("stopping the scope, as a shutdown does, is prompt, and the next server starts afresh", async () => {
  const service = makeService();
  await service.start();
  const sandbox = await createSmallSandbox(service.home);
  const scope = scopeOf(sandbox);

  await output("systemctl", "stop", scope);

  expect(cgroupsNamed(scope)).toEqual([]);
  expect(await journalOf(scope)).toContain("Deactivated successfully");
  await expect.poll(() => sandbox.isRunning()).toBe(false);
  await expect(createSmallSandbox(service.home)).rejects.toThrow(/was removed.*Restart the server/);
  await service.end(["stop"]);
  expect(await journalOf(service.unit)).toContain("Deactivated successfully");

  await service.start();
  await expectStopToRemove(service.home, scopeOf(await createSmallSandbox(service.home)));
});
