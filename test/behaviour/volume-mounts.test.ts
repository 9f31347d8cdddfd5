import { existsSync } from "node:fs";
import { join } from "node:path";
import { Sandbox, Volume } from "e2b";
import { expect } from "vitest";
import { loopDevicesNaming } from "../support/host.ts";
import { attempt, failureOf, python, sh } from "../support/shell.ts";
import { DRAFT, namesIn, stalledUpload, test } from "../support/volumes.ts";

const messageOf = async (call) => (await failureOf(call)).message;
const at = (volume) => ({ volumeMounts: { "/mnt/data": volume } });
const readOnlyAt = (volume) => ({ ...at(volume), metadata: { "glovebox.readOnly": "/mnt/data" } });

/** Remounts the file system, then the mount, unmounts it, and remounts from namespaces of its own. */
const REMOUNT = `
import ctypes, os
libc, path = ctypes.CDLL(None), b"/mnt/data"
MS_REMOUNT, MS_BIND, MS_NODEV, MS_NOATIME, NEW_USER_AND_MOUNTS = 32, 4096, 4, 1024, 0x10020000
remount = lambda flags: libc.mount(None, path, None, MS_REMOUNT | MS_NODEV | MS_NOATIME | flags, None)
results = [remount(0), remount(MS_BIND), libc.umount(path)]
if results[2] == 0: libc.mount(b"volumes", path, b"virtiofs", 0, None); libc.mount(path + b"/0", path, None, MS_BIND, None)
libc.unshare(NEW_USER_AND_MOUNTS)
print(*results, remount(MS_BIND), os.statvfs(path).f_flag & os.ST_RDONLY == 0)`;

test("two sandboxes write one volume, and a third, root included, can only read it", async ({
  server,
  volume,
  create,
  traits,
}) => {
  const [first, second, reader] = await Promise.all([
    create(at(volume)),
    create({ volumeMounts: { "/home/user/shared": volume.name } }),
    create(readOnlyAt(volume)),
  ]);

  await sh(first, "echo first > /mnt/data/log");
  await sh(second, "echo second >> shared/log");
  expect(await sh(reader, "cat /mnt/data/log; stat -c %U /mnt/data/log")).toBe("first\nsecond\nuser");
  expect(await volume.readFile("log")).toBe("first\nsecond\n");
  await first.commands.run("flock /mnt/data/log sleep infinity", { background: true, timeoutMs: 0 });
  await expect.poll(async () => (await attempt(first, "flock -n /mnt/data/log true")).exitCode).toBe(1);
  expect((await attempt(second, "flock -n shared/log true")).exitCode).toBe(
    traits.lacks.includes("shared-locks") ? 0 : 1,
  );

  for (const command of ["touch new", "echo x >> log", "rm log", "chmod 0 log", "chown 0 ."]) {
    const { stderr } = await attempt(reader, command, { user: "root", cwd: "/mnt/data" });
    expect(stderr, command).toContain("Read-only file system");
  }
  expect(await messageOf(reader.files.write("/mnt/data/new", ""))).toContain("read-only");
  const remounts = await sh(reader, python(REMOUNT), { user: "root" });
  // Another kernel may let root have its way. It is the host that refuses the writes.
  expect(remounts).toMatch(traits.boundary === "shared-kernel" ? "-1 -1 -1 -1 False" : /(True|False)$/);
  await attempt(reader, "echo x >> /mnt/data/log; touch /mnt/data/new", { user: "root" });
  expect(await volume.readFile("log")).toBe("first\nsecond\n");
  expect(await namesIn(server, volume)).toEqual(["log"]);
  expect((await server.api("GET", `/sandboxes/${reader.sandboxId}`)).body.volumeMounts).toEqual([
    { name: volume.name, path: "/mnt/data", readOnly: true },
  ]);
});

test("the size limit holds for root, and is apart from the sandbox's own disk", async ({
  volume,
  create,
}) => {
  const sandbox = await create(at(volume));

  const { stderr } = await attempt(sandbox, "dd if=/dev/zero of=/mnt/data/fill bs=64k count=320", {
    user: "root",
  });

  expect(stderr).toContain("No space left on device");
  expect((await volume.getInfo("fill")).size).toBeLessThan(16 * 2 ** 20);
  expect(await messageOf(volume.writeFile("more", Buffer.alloc(2 ** 20)))).toMatch(/^507.*volume is full/);
  await sh(sandbox, "head -c 20M /dev/zero > own");
  await volume.remove("fill");
  await sh(sandbox, "head -c 8M /dev/zero > /mnt/data/again");
});

test("a volume stays mounted through both pauses and a fork, and outlives its sandboxes", async ({
  volume,
  create,
}) => {
  const sandbox = await create(at(volume));
  for (const keepMemory of [true, false]) {
    await sh(sandbox, `echo ${keepMemory} >> /mnt/data/log`);
    await sandbox.pause({ keepMemory });
    await volume.writeFile("meanwhile", await volume.readFile("log"), { force: true });
    await sandbox.connect();
    expect(await sh(sandbox, "tail -1 /mnt/data/meanwhile")).toBe(String(keepMemory));
  }
  const [copy] = await sandbox.fork();
  await sh(copy, "echo fork >> /mnt/data/log");
  expect(await sh(sandbox, "tail -1 /mnt/data/log")).toBe("fork");
  await Promise.all([sandbox.kill(), copy.kill()]);

  expect(await sh(await create(at(volume)), "cat /mnt/data/log")).toBe("true\nfalse\nfork");
});

test("a read-only mount stays so after a pause and in a fork, and a snapshot holds no volume", async ({
  server,
  volume,
  create,
}) => {
  await volume.writeFile("a", "");
  const sandbox = await create(readOnlyAt(volume));
  await sandbox.pause({ keepMemory: false });
  await sandbox.connect();
  const [copy] = await sandbox.fork();
  const restored = await Sandbox.create((await sandbox.createSnapshot()).snapshotId, server.sdk);

  for (const each of [sandbox, copy])
    expect((await attempt(each, "sudo rm /mnt/data/a")).stderr).toContain("Read-only");
  expect(await sh(restored, "ls -A /mnt/data")).toBe("");
  await Promise.all([copy.kill(), restored.kill()]);
});

test("a volume that is mounted cannot be deleted, and deleting frees its image and loop device", async ({
  server,
  volume,
  create,
}) => {
  const destroy = () => Volume.destroy(volume.volumeId, server.sdk);
  const image = join(server.home.volumes, `${volume.volumeId}.ext4`);
  const sandbox = await create(at(volume));
  await volume.writeFile("a", "");
  expect([existsSync(image), loopDevicesNaming(volume.volumeId).length]).toEqual([true, 1]);

  expect(await messageOf(destroy())).toMatch(/^409.*mounted/);
  await sandbox.pause({ keepMemory: false });
  expect(await messageOf(destroy())).toMatch(/^409.*mounted/);
  await sandbox.kill();
  const upload = stalledUpload(server, volume, "path=b");
  await expect.poll(() => namesIn(server, volume)).toContainEqual(expect.stringMatching(DRAFT));
  expect(await destroy()).toBe(true);

  expect(existsSync(image)).toBe(false);
  await expect.poll(() => loopDevicesNaming(volume.volumeId)).toEqual([]);
  expect(await upload.finish()).toMatchObject({
    status: 404,
    body: { message: expect.stringContaining("deleted") },
  });
  expect(await messageOf(create(at(volume)))).toContain("not found");
});

test("another team cannot see, mount or delete a volume, and may use its name", async ({
  server,
  volume,
  create,
}) => {
  const apiKey = await server.addTeam("others");
  const theirs = { ...server.sdk, apiKey };
  await volume.writeFile("private", "");

  expect(await Volume.list(theirs)).toEqual([]);
  for (const reference of [volume.volumeId, volume.name]) {
    expect(await messageOf(Volume.getInfo(reference, theirs))).toContain("not found");
    expect(await messageOf(create({ ...at(reference), apiKey }))).toContain("not found");
    expect(await Volume.destroy(reference, theirs)).toBe(false);
  }
  await Volume.create(volume.name, theirs);
  expect(await sh(await create({ ...at(volume.name), apiKey }), "ls -A /mnt/data")).toBe("");
  expect(await volume.exists("private")).toBe(true);
});

test("a path that cannot be mounted on is refused, and holds nothing", async ({ server, volume, create }) => {
  for (const [paths, problem] of [
    [["data"], "must be absolute"],
    [[""], "must be absolute"],
    [["/"], "outside /proc"],
    [["/proc/x"], "outside /proc"],
    [["/mnt/../sys"], "outside /proc"],
    [["/dev/shm"], "outside /proc"],
    [["/a", "/a/b"], "nested"],
    [["/a", "/a/"], "nested"],
    [["/a\0b"], "NUL"],
    [[`/${"n".repeat(256)}`], "255 bytes"],
    [["/name".repeat(300)], "1024 characters"],
    [Array.from({ length: 17 }, (_, index) => `/${index}`), "16 volumes"],
    [["/etc"], "system's own"],
    [["/usr/bin"], "system's own"],
    [["/etc/passwd"], "a file or a symbolic link"],
    [["/bin/data"], "a file or a symbolic link"],
    [["/var/run"], "a file or a symbolic link"],
  ]) {
    const volumeMounts = Object.fromEntries(paths.map((path) => [path, volume]));
    const message = await messageOf(create({ volumeMounts }));
    expect([paths[0], message]).toEqual([
      paths[0],
      expect.stringMatching(new RegExp(`^400.*${String(problem)}`, "s")),
    ]);
  }
  expect(
    await messageOf(create({ ...at(volume), metadata: { "glovebox.readOnly": "/mnt/other" } })),
  ).toContain("no volume is mounted");
  expect(await Volume.destroy(volume.volumeId, server.sdk)).toBe(true);
});

test("sixteen mounts fit, at odd paths, and a link that a sandbox puts on the way is not followed", async ({
  volume,
  create,
}) => {
  const paths = ["/mnt/a b,c:日本", "/tmp", ...Array.from({ length: 14 }, (_, index) => `/srv/${index}`)];
  const sandbox = await create({ volumeMounts: Object.fromEntries(paths.map((path) => [path, volume])) });
  await sh(sandbox, "echo here > /tmp/a");
  expect(await sh(sandbox, "cat /mnt/a*/a /srv/*/a | uniq -c")).toBe("15 here");

  const moved = await create({ volumeMounts: { "/home/user/way/data": volume } });
  await sh(moved, "mv way elsewhere && ln -s /etc way");
  await moved.pause({ keepMemory: false });
  expect(await messageOf(moved.connect())).toContain("a file or a symbolic link");
});

test("a crash of the server keeps volumes, their tokens, their mounts and their holds", async ({
  server,
  volume,
  createVolume,
  create,
}) => {
  const unmounted = await createVolume();
  const [running, stored] = [await create(at(volume)), await create(at(volume))];
  await stored.pause({ keepMemory: false });
  await sh(running, "echo before > /mnt/data/log");
  await unmounted.writeFile("a", "acknowledged");
  stalledUpload(server, unmounted, "path=a&force=true");
  await expect.poll(() => namesIn(server, unmounted)).toHaveLength(2);

  await server.crash();
  await server.restart();

  // The old keeper goes, and its upload's draft with it.
  await expect.poll(() => loopDevicesNaming(unmounted.volumeId)).toEqual([]);
  expect(await namesIn(server, unmounted)).toEqual(["a"]);
  expect(await unmounted.readFile("a")).toBe("acknowledged");
  expect(await messageOf(Volume.destroy(volume.volumeId, server.sdk))).toMatch(/^409/);
  await stored.connect();
  await sh(stored, "echo after >> /mnt/data/log");
  expect(await sh(running, "cat /mnt/data/log")).toBe("before\nafter");
  expect(await volume.readFile("log")).toBe("before\nafter\n");
  expect(loopDevicesNaming(volume.volumeId)).toHaveLength(1);
});
