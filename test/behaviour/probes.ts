/** What the tests of limits ask of a sandbox. */
import { expect } from "vitest";
import type { Traits } from "../support/fixtures.ts";
import { sh } from "../support/shell.ts";

// It stops by itself, so that a missing limit fails the test and does the host no harm.
export const COUNT_FORKS = `perl -e '
  my @children;
  while (@children < 2000 and defined(my $pid = fork)) { $pid or sleep 600 and exit; push @children, $pid }
  print scalar @children;
  kill "KILL", @children;
  1 while wait > 0'`;

/** Where memory ends the whole sandbox, it must not run out before the processes do. */
export function roomForProcesses({ outOfMemoryKills }: Traits) {
  return outOfMemoryKills === "sandbox" ? { memoryMB: 4096 } : {};
}

/** How many processes past the limit a lane may let through. */
export function slackOf({ boundary }: Traits): number {
  return boundary === "user-space-kernel" ? 20 : 0;
}

export async function expectToWork(sandbox) {
  await sandbox.files.write("check", "working");
  expect(await sh(sandbox, "cat check")).toBe("working");
}
