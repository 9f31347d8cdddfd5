import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { describeHost } from "../../src/cli/host-report.ts";
import { glovebox, temporaryHome } from "./launcher.ts";

test("doctor tries the container lane, and reports the runtime's version and the host's settings", async () => {
  const { status, stdout } = await glovebox(temporaryHome(), ["doctor"]);

  expect(stdout).toContain("container: works");
  expect(stdout).toMatch(/Runtime: .*(crun|runc)\D+\d+\.\d+/);
  expect(stdout).toMatch(/SMT: o(n|ff)\n.+\n +Page merging \(KSM\): o(n|ff)\n.+\n +Swap: o(n|ff)\n.+/);
  expect(status).toBe(0);
});

test("doctor says what is missing and how to get it", async () => {
  const { status, stdout } = await glovebox(temporaryHome(), ["doctor", "--runtime", "/nowhere/crun"]);

  expect(stdout).toContain("container: unavailable");
  expect(stdout).toMatch(/Why: .*\/nowhere\/crun.*\n +Fix: \S/);
  expect(status).toBe(1);
});

test("doctor works before set-up, and says that set-up is due", async () => {
  const home = temporaryHome();
  rmSync(home.images);
  const { status, stdout } = await glovebox(home, ["doctor"]);

  expect(stdout).toMatch(/Fix: Run "glovebox setup"[^]*SMT/);
  expect(status).toBe(1);
});

test.for([
  ["SMT", "/sys/devices/system/cpu/smt/active", "1", "0"],
  ["Page merging (KSM)", "/sys/kernel/mm/ksm/run", "1", "2"],
  ["Swap", "/proc/swaps", "Filename Type Size\n/swapfile file 1024", "Filename Type Size"],
])("%s is read from the kernel", ([name, file, on, off]) => {
  const turnedOn = (content = "") =>
    describeHost((path) => (path === file ? content : ""))
      .filter(({ state }) => state === "on")
      .map((fact) => fact.name);

  expect(turnedOn(on)).toEqual([name]);
  expect(turnedOn(off)).toEqual([]);
});
