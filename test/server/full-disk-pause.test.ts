import { ServiceBusyError } from "e2b";
import { expect } from "vitest";
import { createOn, test } from "../support/fixtures.ts";
import { becomes, conditionOf, eventsOf, FILES_ONLY, PERSISTENT } from "../support/lifecycle.ts";
import { attempt, background, countProcesses, failureOf, sh } from "../support/shell.ts";
import { onSmallDisk } from "../support/small-disk.ts";

test("on a nearly full host disk a pause fails cleanly, a timeout still stops, and nothing is stopped in vain", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  await using disk = await onSmallDisk(server, 2600, server.home.lanes);
  const sandbox = await createOn(server, { lifecycle: { onTimeout: "pause" } });
  const [large, writer] = [
    await createOn(server, { metadata: PERSISTENT, diskSizeMB: 256 }),
    await createOn(server, { metadata: PERSISTENT, diskSizeMB: 256 }),
  ];
  const { snapshotId } = await sandbox.createSnapshot();
  const cat = await background(sandbox, "cat", { stdin: true });
  await sh(sandbox, "echo kept > note; sleep 600 &");
  await sh(large, "dd if=/dev/zero of=data bs=1M count=130 conv=fsync");

  // Stopping the largest would free nothing, since it keeps its disk.
  disk.leaveFree(1400);
  await attempt(
    writer,
    "for n in $(seq 12); do sleep 0.2; dd if=/dev/zero of=$n bs=1M count=10 conv=fsync; done",
  ).catch(() => undefined);
  await becomes(server, writer, "stored");
  expect(await eventsOf(server, writer, "sandbox.paused")).toMatchObject([{ reason: "host_disk_full" }]);
  expect(await conditionOf(server, large)).toBe("running");

  await writer.connect();
  await sh(writer, "rm [0-9]*");

  disk.leaveFree(400);
  const rollback = await server.api("POST", `/sandboxes/${sandbox.sandboxId}/rollback`, {
    json: { snapshotID: snapshotId },
  });
  expect(rollback.status).toBe(503);

  disk.leaveFree(200);
  for (const options of [{}, FILES_ONLY])
    expect((await failureOf(sandbox.pause(options))).message).toMatch(/disk has \d+ MiB free.*It runs on/);
  await cat.sendStdin("still connected");
  await expect.poll(() => cat.stdout).toBe("still connected");

  await sandbox.setTimeout(1000);
  await becomes(server, sandbox, "frozen");
  await expect(sandbox.connect({ onResume: "reboot" })).rejects.toThrow(ServiceBusyError);
  await sandbox.connect();
  expect([await sh(sandbox, "cat note"), await countProcesses(sandbox, "sleep 600")]).toEqual(["kept", 1]);
});
