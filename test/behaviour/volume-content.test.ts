import { createHash, randomBytes } from "node:crypto";
import { AuthenticationError, Volume, VolumeNotFoundError, VolumePathNotFoundError } from "e2b";
import { expect } from "vitest";
import { needs } from "../support/fixtures.ts";
import { sha256 } from "../support/data.ts";
import { MiB, peakResidentMiB } from "../support/host.ts";
import { failureOf, sh } from "../support/shell.ts";
import { content, DRAFT, namesIn, stalledUpload, test } from "../support/volumes.ts";

const messageOf = async (call) => (await failureOf(call)).message;
const pathsOf = (entries) => entries.map(({ path }) => path);
const A_DRAFT = expect.stringMatching(DRAFT);

test("the SDK creates, finds, lists and destroys a volume", async ({ server }) => {
  const atServer = { apiUrl: server.url };
  const made = await Volume.create("first_volume", server.sdk);
  await made.writeFile("a", "kept", atServer);

  expect(await Volume.getInfo(made.volumeId, server.sdk)).toMatchObject({
    name: made.name,
    token: made.token,
  });
  expect(await Volume.list(server.sdk)).toContainEqual({ volumeId: made.volumeId, name: "first_volume" });
  expect(await (await Volume.connect(made.volumeId, server.sdk)).readFile("a", atServer)).toBe("kept");
  expect(await messageOf(Volume.create("first_volume", server.sdk))).toMatch(/^409.*already/);
  expect(await messageOf(Volume.create("no/slash", server.sdk))).toMatch(/^400.*letters/);

  expect(await Volume.destroy(made.volumeId, server.sdk)).toBe(true);
  expect(await Volume.destroy(made.volumeId, server.sdk)).toBe(false);
  await expect(Volume.connect(made.volumeId, server.sdk)).rejects.toThrow(VolumeNotFoundError);
  await expect(made.readFile("a", atServer)).rejects.toThrow(AuthenticationError);
  expect(await (await Volume.create("first_volume", server.sdk)).list("/", atServer)).toEqual([]);
});

test("files are written from, and read as, every form that the SDK has", async ({ volume }) => {
  const bytes = randomBytes(700_000);
  const forms = [bytes, new Uint8Array(bytes).buffer, new Blob([bytes]), new Blob([bytes]).stream()];
  for (const [index, data] of forms.entries()) {
    expect(await volume.writeFile(`/${index}`, data)).toMatchObject({ size: bytes.length });
    expect(sha256(await volume.readFile(`/${index}`, { format: "bytes" }))).toBe(sha256(bytes));
  }
  const [blob, stream] = [
    await volume.readFile("0", { format: "blob" }),
    await volume.readFile("0", { format: "stream" }),
  ];
  for (const body of [blob, stream])
    expect(sha256(Buffer.from(await new Response(body).arrayBuffer()))).toBe(sha256(bytes));

  const before = Date.now();
  const written = await volume.writeFile("deep/er/note.txt", "héllo");
  expect(written).toMatchObject({
    name: "note.txt",
    path: "/deep/er/note.txt",
    type: "file",
    size: 6,
    mode: 0o644,
    uid: 1000,
    gid: 1000,
  });
  expect(written).not.toHaveProperty("target");
  for (const time of [written.atime, written.mtime, written.ctime])
    expect(time.getTime()).toBeGreaterThan(before - 1000);
  expect(await volume.getInfo("/deep/er/note.txt")).toEqual(written);
  expect(await volume.getInfo("/deep")).toMatchObject({ type: "directory", mode: 0o755, uid: 1000 });
  expect(await volume.readFile("/deep/er/note.txt")).toBe("héllo");
  await volume.writeFile("empty", "");
  expect(await volume.readFile("empty")).toBe("");
});

test("only force replaces a file, which passes on the owner and mode that are not given", async ({
  volume,
}) => {
  await volume.writeFile("a", "old", { uid: 7, gid: 8, mode: 0o600 });
  await volume.makeDir("folder");

  expect(await messageOf(volume.writeFile("a", randomBytes(3 * MiB)))).toMatch(/^409.*force/);
  expect(await volume.readFile("a")).toBe("old");
  expect(await volume.writeFile("a", "new", { force: true, gid: 0 })).toMatchObject({
    uid: 7,
    gid: 0,
    mode: 0o600,
  });
  expect(await volume.readFile("a")).toBe("new");
  expect(await messageOf(volume.writeFile("folder", "", { force: true }))).toMatch(/^400.*is a directory/);
  expect(await messageOf(volume.writeFile("a/b", ""))).toMatch(/^400.*not a directory/);
  expect(await messageOf(volume.writeFile("b/", ""))).toMatch(/^400.*names a directory/);
});

test("directories are made, listed to a depth and removed", async ({ volume }) => {
  await expect(volume.makeDir("a/b/c")).rejects.toThrow(VolumePathNotFoundError);
  expect(await volume.makeDir("a/b/c", { force: true, uid: 5, mode: 0o2770 })).toMatchObject({
    path: "/a/b/c",
    type: "directory",
    uid: 5,
    gid: 1000,
    mode: 0o2770,
  });
  expect(await volume.makeDir("z")).toMatchObject({ uid: 1000, gid: 1000, mode: 0o755 });
  await volume.writeFile("a/file", "");
  expect(await messageOf(volume.makeDir("a"))).toMatch(/^409/);
  expect(await messageOf(volume.makeDir("a/file", { force: true }))).toMatch(/^409/);
  expect(await volume.makeDir("a/b/c", { force: true })).toMatchObject({ uid: 5, mode: 0o2770 });

  expect(pathsOf(await volume.list("/"))).toEqual(["/a", "/z"]);
  expect(pathsOf(await volume.list("", { depth: 2 }))).toEqual(["/a", "/a/b", "/a/file", "/z"]);
  expect(pathsOf(await volume.list("a/", { depth: 9 }))).toEqual(["/a/b", "/a/b/c", "/a/file"]);
  expect(await messageOf(volume.list("a/file"))).toMatch(/^400.*not a directory/);
  expect(await messageOf(volume.readFile("a"))).toMatch(/^400.*is a directory/);
  expect([await volume.exists("a/file"), await volume.exists("a/file/under")]).toEqual([true, false]);

  for (const root of ["/", "", "a/.."]) expect(await messageOf(volume.remove(root))).toMatch(/^400.*root/);
  await volume.remove("a");
  expect(pathsOf(await volume.list("/"))).toEqual(["/z"]);
  for (const call of ["list", "getInfo", "readFile", "remove"])
    await expect(volume[call]("a")).rejects.toThrow(VolumePathNotFoundError);
  await expect(volume.updateMetadata("a", { uid: 0 })).rejects.toThrow(VolumePathNotFoundError);
});

test("owners, modes and times are those that a sandbox sees", async ({ volume, create }) => {
  const sandbox = await create({ volumeMounts: { "/data": volume } });
  await volume.writeFile("given", "");
  await sh(
    sandbox,
    "cd /data && echo more >> given && touch -a -d @1000 made && touch -m -d @2000.5 made && sudo chown 0:65535 made",
  );

  expect(await volume.getInfo("made")).toMatchObject({
    uid: 0,
    gid: 65_535,
    atime: new Date(1_000_000),
    mtime: new Date(2_000_500),
  });
  expect(await volume.updateMetadata("given", { uid: 33, mode: 0o4750 })).toMatchObject({
    uid: 33,
    gid: 1000,
    mode: 0o4750,
    size: 5,
  });
  expect(await sh(sandbox, "stat -c '%u %g %a' /data/given")).toBe("33 1000 4750");
  expect(await volume.updateMetadata("given", { mode: 0 })).toMatchObject({ uid: 33, mode: 0 });
  expect(await volume.readFile("given")).toBe("more\n");
  expect(await volume.updateMetadata("/", { gid: 9 })).toMatchObject({ name: "/", gid: 9 });
});

test("links and dots resolve inside the volume, and a pipe is not read", async ({
  volume,
  create,
  traits,
  skip,
}) => {
  needs(!traits.lacks.includes("stored-fifos"), "FIFOs on a disk", skip);
  const sandbox = await create({ volumeMounts: { "/data": volume } });
  await sh(
    sandbox,
    "cd /data && ln -s /etc/passwd passwd && ln -s ../../.. up && ln -s loop loop && mkfifo pipe",
  );

  for (const path of ["passwd", "up/etc/passwd", "../etc/passwd", "/proc/self/root/etc/passwd"])
    await expect(volume.readFile(path)).rejects.toThrow(VolumePathNotFoundError);
  expect(await volume.getInfo("passwd")).toMatchObject({ type: "symlink", target: "/etc/passwd" });
  expect((await volume.list("up", { depth: 5 })).map(({ path, type }) => [path, type])).toEqual([
    ["/up/loop", "symlink"],
    ["/up/passwd", "symlink"],
    ["/up/pipe", "unknown"],
    ["/up/up", "symlink"],
  ]);
  expect(await messageOf(volume.readFile("loop"))).toMatch(/^400.*form a loop/);
  expect(await messageOf(volume.readFile("pipe"))).toMatch(/^400.*not a regular file/);
  expect(await messageOf(volume.updateMetadata("passwd", { mode: 0o777 }))).toMatch(/^400.*link/);

  await volume.writeFile("up/etc/passwd", "the volume's own");
  expect(await volume.readFile("passwd")).toBe("the volume's own");
  expect(await volume.writeFile("passwd", "in the link's place", { force: true })).toMatchObject({
    type: "file",
    mode: 0o644,
  });
  await volume.remove("up/");
  expect(await sh(sandbox, "cat /data/etc/passwd")).toBe("the volume's own");
});

test("odd names are kept as they are, and a long listing is whole", async ({ server, volume, create }) => {
  const names = [
    "~",
    "a b+c",
    "100%41",
    "?&=#",
    "line\nbreak",
    "back\\slash",
    '"quoted"',
    "-rf",
    "...",
    "日本語🙂",
    "n".repeat(255),
  ];
  for (const name of names) await volume.writeFile(name, name);

  expect((await namesIn(server, volume)).toSorted()).toEqual(names.toSorted());
  for (const name of names) expect(await volume.readFile(name)).toBe(name);
  expect(await messageOf(volume.writeFile("n".repeat(256), ""))).toMatch(/^400.*too long/);
  expect(await messageOf(volume.getInfo("a\0b"))).toMatch(/^400.*NUL/);

  const sandbox = await create({ volumeMounts: { "/data": volume } });
  await sh(sandbox, String.raw`mkdir /data/many && cd /data/many && touch $(seq 2000) $'not-utf8-\xff'`);
  const listed = await volume.list("many");
  expect([listed.length, listed.at(-1).name]).toEqual([2001, "not-utf8-\uFFFD"]);
});

test("an upload shows nothing until it is whole, and one that is cut leaves the old file", async ({
  server,
  volume,
}) => {
  await volume.writeFile("a", "old");
  const [cut, late] = [
    stalledUpload(server, volume, "path=a&force=true"),
    stalledUpload(server, volume, "path=b"),
  ];
  await expect.poll(() => namesIn(server, volume)).toEqual([A_DRAFT, A_DRAFT, "a"]);
  expect(await volume.readFile("a")).toBe("old");

  cut.cut();
  await volume.writeFile("b", "came first");
  expect((await late.finish()).status).toBe(409);

  await expect.poll(() => namesIn(server, volume)).toEqual(["a", "b"]);
  expect([await volume.readFile("a"), await volume.readFile("b")]).toEqual(["old", "came first"]);
});

test("a full volume is 507, and keeps the old file and its free space", async ({ server, volume }) => {
  await volume.writeFile("a", "old");

  const refusal = await content(server, volume, "PUT file?path=a&force=true", {
    body: Buffer.alloc(20 * MiB),
  });

  expect(refusal).toMatchObject({
    status: 507,
    body: { code: "disk_full", message: expect.stringContaining("the volume is full") },
  });
  expect(await namesIn(server, volume)).toEqual(["a"]);
  expect(await volume.readFile("a")).toBe("old");
  expect((await volume.writeFile("b", Buffer.alloc(8 * MiB))).size).toBe(8 * MiB);
});

test("a file larger than the keeper's memory streams both ways", async ({ server, createVolume }) => {
  const { lanes } = (await server.api("GET", "/capabilities")).body;
  const sizeMiB = lanes[0].limits.min.memoryMB + 64;
  const volume = await createVolume({ sizeMB: 2 * sizeMiB });
  const [block, sent, received] = [randomBytes(MiB), createHash("sha1"), createHash("sha1")];
  const peakBefore = peakResidentMiB(server.pid);

  function* blocks() {
    for (let index = 0; index < sizeMiB; index++) {
      const numbered = Buffer.from(block).fill(index, 0, 1);
      sent.update(numbered);
      yield numbered;
    }
  }
  expect((await volume.writeFile("large", ReadableStream.from(blocks()))).size).toBe(sizeMiB * MiB);
  for await (const chunk of await volume.readFile("large", { format: "stream" })) received.update(chunk);

  expect(received.digest("hex")).toBe(sent.digest("hex"));
  expect(peakResidentMiB(server.pid) - peakBefore).toBeLessThan(sizeMiB / 2);
});

test("only the volume's own token opens it, and an unknown volume looks the same", async ({
  server,
  volume,
  createVolume,
}) => {
  const other = await createVolume();
  const unknown = new Volume(`v${"0".repeat(24)}`, "unknown", volume.token);
  const refusal = await content(server, unknown, "GET dir?path=/");
  expect(refusal).toMatchObject({ status: 401, body: { code: "unauthenticated" } });

  const { apiKey } = server.connection;
  for (const line of [
    "GET path",
    "PATCH path",
    "DELETE path",
    "GET dir",
    "POST dir",
    "GET file",
    "PUT file",
  ]) {
    for (const Authorization of [undefined, "Bearer ", `Bearer ${other.token}`, `Bearer ${apiKey}`]) {
      const reply = await content(server, volume, `${line}?path=a`, {
        headers: { Authorization, "X-API-Key": apiKey },
      });
      expect([reply.status, reply.body]).toEqual([401, refusal.body]);
    }
  }
  expect(await volume.list("/")).toEqual([]);
});

test("bad input is refused by name, and the routes are documented", async ({ server, volume }) => {
  for (const [line, problem, options] of [
    ["GET path", "path"],
    ["GET dir?path=/&depth=0", "depth"],
    ["GET dir?path=/&dept=2", "dept"],
    ["PUT file?path=a&uid=65536", "uid"],
    ["PUT file?path=a&gid=-1", "gid"],
    ["PUT file?path=a&uid=", "uid"],
    ["PUT file?path=a&mode=0644", "mode"],
    ["PUT file?path=a", "gzip", { headers: { "Content-Encoding": "gzip" } }],
    ["POST dir?path=a&mode=4096", "octal"],
    ["POST dir?path=a&force=perhaps", "force"],
    ["PATCH path?path=/", "uid", { json: { uid: "root" } }],
    ["PATCH path?path=/", "JSON", { body: "{" }],
  ]) {
    expect(await content(server, volume, line, options), line).toMatchObject({
      status: 400,
      body: { code: "invalid_argument", message: expect.stringContaining(problem) },
    });
  }
  expect((await content(server, volume, "POST file?path=a")).body.message).toContain("no route");
  expect(await volume.list("/")).toEqual([]);

  const { paths } = (await server.api("GET", "/openapi.json")).body;
  expect(Object.keys(paths["/volumecontent/{volumeID}/path"])).toEqual(["get", "patch", "delete"]);
  expect(paths["/volumecontent/{volumeID}/file"].put.parameters).toContainEqual(
    expect.objectContaining({
      name: "mode",
      required: false,
      schema: expect.objectContaining({ type: "integer" }),
    }),
  );
});
