import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { glovebox } from "../../cli/launcher.ts";
import { makeHome } from "../../support/server.ts";
import { sh } from "../../support/shell.ts";
import {
  cgroupFolderOf,
  createSmallSandbox,
  expectSmallLimits,
  expectStopToRemove,
  output,
  scopeOf,
} from "./guest.ts";

const START = ["start", "--pool=0", "--port=4282"];

test("a frozen sandbox outlives the server and systemd's reloads, and keeps its files over a shutdown", async () => {
  const home = makeHome();
  await glovebox(home, START);
  const sandbox = await createSmallSandbox(home);
  const sleeper = await sh(sandbox, "echo kept > file; sleep 6000 & echo $!");
  const events = () => readFileSync(join(cgroupFolderOf(sandbox), "work/cgroup.events"), "utf8");

  await sandbox.pause();
  await glovebox(home, ["stop"]);
  await output("systemctl", "daemon-reload");
  await glovebox(home, START);
  expect(events()).toContain("frozen 1");
  await sandbox.connect();
  expect(await sh(sandbox, `ps -o args= -p ${sleeper}`)).toBe("sleep 6000");

  const [copy] = await sandbox.fork();
  expect(events()).toContain("frozen 0");
  expect(await sh(copy, "cat file")).toBe("kept");

  await sandbox.pause();
  await glovebox(home, ["stop"]);
  await output("systemctl", "stop", scopeOf(sandbox));
  await glovebox(home, START);
  await sandbox.connect();
  expect(await sh(sandbox, "cat file; pgrep -c sleep || true")).toBe("kept\n0");
  expectSmallLimits(sandbox);

  await sandbox.pause();
  await expectStopToRemove(home, scopeOf(sandbox));
});
