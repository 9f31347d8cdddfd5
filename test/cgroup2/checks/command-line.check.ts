import { expect, test } from "vitest";
import { glovebox } from "../../cli/launcher.ts";
import { makeHome } from "../../support/server.ts";
import { createSmallSandbox, expectStopToRemove, scopeOf } from "./guest.ts";

test("run prints its answer, and stop --kill then leaves no scope or cgroup", async () => {
  const home = makeHome();

  const result = await glovebox(home, ["run", "--", "python3", "-c", "print(6*7)"]);

  expect(result, result.stderr).toMatchObject({ status: 0, stdout: "42\n" });
  await expectStopToRemove(home, scopeOf(await createSmallSandbox(home)));
});

test.for(["crun", "runc"])("doctor runs a sandbox under %s", async (runtime) => {
  const { status, stdout, stderr } = await glovebox(makeHome(), ["doctor", "--runtime", runtime]);

  expect(stdout, stderr).toContain("container: works");
  expect(stdout).toContain(`Runtime: ${runtime} `);
  expect(status, stdout).toBe(0);
});
