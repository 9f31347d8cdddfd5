/** The sandboxes that serve volumes' content. With no pool, each one that a server has is a keeper. */
import { join } from "node:path";
import { Sandbox } from "e2b";
import { test } from "../support/fixtures.ts";
import { hostPid, loopDevicesNaming, MiB, NO_TRACES } from "../support/host.ts";
import { onSmallDisk, run } from "../support/small-disk.ts";
import { content, createVolumeOn, namesIn, stalledUpload } from "../support/volumes.ts";

test.concurrent("many calls start one keeper, which is replaced if it dies, and ends when idle or with the server", async ({
  startServer,
  expect,
}) => {
  const server = await startServer({ pool: 0 });
  const volume = await createVolumeOn(server);
  const atServer = { apiUrl: server.url };
  await Promise.all(
    Array.from({ length: 100 }, (_, index) => volume.writeFile(`folder/${index}`, `${index}`, atServer)),
  );
  const upload = stalledUpload(server, volume, "path=folder/0&force=true");
  await expect.poll(() => volume.list("folder", atServer)).toHaveLength(101);
  const [first, ...others] = server.sandboxFolders();
  expect(others).toEqual([]);
  expect(await Sandbox.list(server.sdk).nextItems()).toEqual([]);

  process.kill(hostPid(first, 1), "SIGKILL");
  await expect.poll(() => volume.readFile("folder/0", atServer)).toBe("0");
  expect(await upload.finish()).toMatchObject({
    status: 500,
    body: { message: expect.stringContaining("Try again") },
  });
  await expect.poll(() => server.tracesOf(first)).toEqual(NO_TRACES);

  await expect
    .poll(() => [server.sandboxFolders(), loopDevicesNaming(volume.volumeId)], { interval: 500 })
    .toEqual([[], []]);
  stalledUpload(server, volume, "path=cut");
  await expect.poll(() => namesIn(server, volume)).toHaveLength(2);
  await server.stop();
  expect(server.sandboxFolders()).toEqual([]);
  await server.restart();
  expect(await namesIn(server, volume)).toEqual(["folder"]);
});

test.concurrent("a team has 16 keepers at most: an idle one gives way, and busy ones do not", async ({
  startServer,
  expect,
}) => {
  const server = await startServer({ pool: 0 });
  const [extra, ...volumes] = await Promise.all(Array.from({ length: 17 }, () => createVolumeOn(server)));
  const uploads = volumes.map((volume) => stalledUpload(server, volume, "path=a"));
  for (const volume of volumes) await expect.poll(() => namesIn(server, volume)).toHaveLength(1);

  expect(await content(server, extra, "GET dir?path=/")).toMatchObject({
    status: 429,
    body: { code: "limit_reached", message: expect.stringContaining("16 volumes") },
  });
  const theirs = await createVolumeOn(server, { apiKey: await server.addTeam("others") });
  expect(await namesIn(server, theirs)).toEqual([]);

  expect((await uploads[0].finish()).status).toBe(201);
  expect(await namesIn(server, extra)).toEqual([]);
  const waiting = content(server, volumes[0], "GET file?path=a");
  for (const upload of uploads.slice(1)) expect((await upload.finish()).status).toBe(201);
  expect((await waiting).body).toBe("begun");
});

test.concurrent("an upload stops before it fills the host's disk", async ({ startServer, expect }) => {
  const server = await startServer({ pool: 0 });
  await using _disk = await onSmallDisk(server, 2400, server.home.volumes);
  const volume = await createVolumeOn(server, { sizeMB: 64 });
  expect((await content(server, volume, "PUT file?path=a", { body: "old" })).status).toBe(201);
  run("fallocate", "-l", "400M", join(server.home.volumes, "filler"));

  expect(
    await content(server, volume, "PUT file?path=a&force=true", { body: Buffer.alloc(MiB) }),
  ).toMatchObject({ status: 507, body: { message: expect.stringContaining("host's disk") } });
  expect((await content(server, volume, "GET file?path=a")).body).toBe("old");
  expect((await content(server, volume, "DELETE path?path=a")).status).toBe(204);
});
