import { expect } from "vitest";
import { test } from "../support/fixtures.ts";
import { background, resultOf, sh } from "../support/shell.ts";
import { COUNT_FORKS, expectToWork, roomForProcesses, slackOf } from "./probes.ts";

const processCount = async (sandbox) => Number(await sh(sandbox, "ls -d /proc/[0-9]* | wc -l"));

test("a fork bomb leaves its neighbour answering, and can be killed", async ({ create, traits }) => {
  const [sandbox, neighbour] = await Promise.all([
    create({ cpuCount: 1, ...roomForProcesses(traits) }),
    create(),
  ]);
  expect(Number(await sh(sandbox, COUNT_FORKS))).toBeLessThan(1024 + slackOf(traits));

  // At the limit it waits before it tries again, as bash's does. One that never waits can stall its neighbours: see the lane's docs.
  const bomb = await background(
    sandbox,
    `exec perl -e '$| = 1; 1 while defined fork; print "!"; fork while sleep 1'`,
  );
  await expect
    .poll(async () => {
      await expectToWork(neighbour);
      return bomb.stdout;
    })
    .not.toBe("");
  for (let count = 0; count < 5; count++) await expectToWork(neighbour);

  expect(await bomb.kill()).toBe(true);
  expect(await resultOf(bomb.wait())).toMatchObject({ exitCode: -1 });
  await expect.poll(() => processCount(sandbox)).toBeLessThan(10);
});
