import { mkdtempSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { bootContainer, outputOf } from "./lane.ts";

test("an image whose /dev, /proc and /sys are links cannot redirect the runtime's mounts", async () => {
  const [layer, canary] = [mkdtempSync("/var/tmp/glovebox-layer-"), mkdtempSync("/var/tmp/glovebox-canary-")];
  onTestFinished(() => [layer, canary].forEach((folder) => rmSync(folder, { recursive: true })));
  symlinkSync(canary, join(layer, "dev"));
  symlinkSync("/etc", join(layer, "proc"));
  symlinkSync("../../../../../../..".concat(canary), join(layer, "sys"));
  symlinkSync("present", join(layer, "marker"));

  const { guest } = await bootContainer([layer]);

  expect(
    await outputOf(guest, "readlink /marker; stat -c %F /dev /proc /sys; stat -f -c %T /dev /proc /sys /etc"),
  ).toBe("present\ndirectory\ndirectory\ndirectory\ntmpfs\nproc\nsysfs\noverlayfs\n");
  expect(readdirSync(canary)).toEqual([]);
});
