import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { freeDiskMiB, hasRoom, MIN_FREE_DISK_MIB } from "../../src/host/capacity.ts";
import { temporaryFolder } from "../images/folders.ts";
import { PATIENCE_MS, until } from "../support/deadlines.ts";
import { createOn, endReasonOf, test } from "../support/fixtures.ts";
import { failureOf, sh } from "../support/shell.ts";
import { onSmallDisk, run } from "../support/small-disk.ts";
import { builderOn, fromBase } from "../templates/fixtures.ts";

test("a nearly full host disk refuses creates, and ends the sandbox that uses the most of it", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  await using _disk = await onSmallDisk(server, 2400, server.home.lanes);
  const [filler, neighbour] = [await createOn(server), await createOn(server)];
  await neighbour.files.write("kept.txt", "kept");
  // Its volume is larger than all the rest, but ending it would free none of that.
  await server.api("POST", "/volumes", { json: { name: "large" } });
  const holder = await createOn(server, { volumeMounts: { "/mnt/large": "large" } });
  const [volume] = readdirSync(server.home.volumes);
  run("fallocate", "--offset=5G", "--length=1G", join(server.home.volumes, volume));

  await sh(filler, "dd if=/dev/zero of=first bs=1M count=400 conv=fsync");
  expect((await failureOf(createOn(server))).message).toMatch(/disk has \d+ MiB free/);

  // The neighbour's modest writes are what tips the host over.
  await sh(filler, "dd if=/dev/zero of=second bs=1M count=330 conv=fsync");
  for (let step = 0; step < 12 && (await filler.isRunning()); step++) {
    await sh(neighbour, `dd if=/dev/zero of=${step} bs=1M count=25 conv=fsync; sleep 0.2`);
  }
  await expect.poll(() => endReasonOf(server, filler.sandboxId)).toBe("host_disk_full");
  expect(await sh(neighbour, "echo ' and more' >> kept.txt && sync kept.txt && cat kept.txt")).toBe(
    "kept and more",
  );
  expect(await holder.isRunning()).toBe(true);
  await expect.poll(() => createOn(server).then(Boolean, () => false)).toBe(true);

  // A start command writes while its sandbox is still no one's.
  await neighbour.kill();
  const writer =
    "sleep 1; for n in $(seq 100); do sleep 0.05; dd if=/dev/zero of=$n bs=1M count=20 conv=fsync; done; sleep 600";
  await builderOn(server).build(fromBase().setStartCmd(writer, "true"), "writer");
  const others = server.sandboxFolders();
  await expect.poll(() => freeDiskMiB(server.home.lanes)).toBeGreaterThan(MIN_FREE_DISK_MIB + 100);
  await server.api("PUT", "/pools/writer", { json: { min: 1 } });
  const pooled = await until("a pooled sandbox", () =>
    server.sandboxFolders().find((id) => !others.includes(id)),
  );
  await expect.poll(() => server.sandboxFolders(), { timeout: 3 * PATIENCE_MS }).not.toContain(pooled);
});

test("a disk that is out of inodes has no room for a layer, whatever its free space", () => {
  const folder = temporaryFolder();
  run("mount", "-t", "tmpfs", "-o", "size=4g,nr_inodes=100", "tmpfs", folder);
  try {
    expect(hasRoom(folder)).toBe(true);
    for (let name = 0; name < 95; name++) writeFileSync(join(folder, String(name)), "");
    expect(hasRoom(folder)).toBe(false);
  } finally {
    run("umount", folder);
  }
});
