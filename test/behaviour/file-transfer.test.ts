import { randomBytes } from "node:crypto";
import { crc32, gzipSync } from "node:zlib";
import { NotEnoughSpaceError } from "e2b";
import { expect } from "vitest";
import { sha256 } from "../support/data.ts";
import { test } from "../support/fixtures.ts";
import { MiB, peakResidentMiB, residentMiB } from "../support/host.ts";
import { attempt, python, sh } from "../support/shell.ts";

const hashInside = (sandbox, path) => sh(sandbox, `sha256sum ${path} | cut -d' ' -f1`);
const octets = { "Content-Type": "application/octet-stream" };

const ENCODINGS = [
  { encoding: "multipart", options: {} },
  { encoding: "an octet stream", options: { useOctetStream: true } },
  { encoding: "gzip", options: { gzip: true } },
];

test.for(ENCODINGS)("bytes survive the round trip as $encoding", async ({ options }, { sandbox }) => {
  for (const size of [0, 1, 19_000, MiB, 5 * MiB + 1]) {
    const data = randomBytes(size);

    await sandbox.files.write("data", new Blob([data]), options);

    expect(await hashInside(sandbox, "data"), `${size} bytes`).toBe(sha256(data));
    expect(sha256(await sandbox.files.read("data", { ...options, format: "bytes" }))).toBe(sha256(data));
  }
});

test.for(ENCODINGS)("many files are written at once as $encoding", async ({ options }, { sandbox }) => {
  const files = Array.from({ length: 100 }, (_, index) => ({
    path: `d/${index % 7}/${index}`,
    data: `${index}`,
  }));

  const written = await sandbox.files.write(files, options);

  expect(written.map(({ path }) => path)).toEqual(files.map(({ path }) => `/home/user/${path}`));
  expect((await sh(sandbox, "grep -r . d")).split("\n").toSorted()).toEqual(
    files.map(({ path, data }) => `${path}:${data}`).toSorted(),
  );
});

test.for(ENCODINGS)(
  "on a full disk, $encoding is an error and never a short file",
  async ({ options }, { create }) => {
    const sandbox = await create({ diskSizeMB: 64 });
    await attempt(sandbox, "cat /dev/zero > filler", { user: "root" });

    for (const size of [0, 19_000, MiB]) {
      const data = randomBytes(size);
      const outcome = await sandbox.files.write(`f${size}`, new Blob([data]), options).then(
        () => hashInside(sandbox, `f${size}`),
        (error) => error.name,
      );
      expect(outcome).toBeOneOf([sha256(data), "NotEnoughSpaceError"]);
    }
    await expect(sandbox.files.write("big", new Blob([randomBytes(16 * MiB)]), options)).rejects.toThrow(
      NotEnoughSpaceError,
    );

    await sandbox.files.remove("/root/filler");
    await sandbox.files.write("after", "room again", options);
    expect(await sandbox.files.read("after")).toBe("room again");
  },
);

test("a file of twice the sandbox's memory streams up and down", async ({ server, create }) => {
  const sandbox = await create({ memoryMB: 128 });
  const before = residentMiB(server.pid);
  const noise = randomBytes(MiB);
  let [sent, received] = [0, 0];
  async function* blocks() {
    for (let count = 0; count < 256; count++) {
      const block = Buffer.from(noise).fill(count, 0, 1);
      sent = crc32(block, sent);
      yield block;
    }
  }

  await sandbox.files.write("big", blocks());
  for await (const block of await sandbox.files.read("big", { format: "stream" }))
    received = crc32(block, received);

  const program = `
import zlib
file, crc = open("big", "rb"), 0
while block := file.read(1 << 20): crc = zlib.crc32(block, crc)
print(file.tell(), crc)`;
  expect(await sh(sandbox, python(program))).toBe(`${256 * MiB} ${sent}`);
  expect(received).toBe(sent);
  expect(peakResidentMiB(server.pid) - before).toBeLessThan(100);
});

test("an upload that the client abandons leaves the sandbox working", async ({ sandbox, envd }) => {
  const abort = new AbortController();
  const body = new ReadableStream({ start: (stream) => stream.enqueue(randomBytes(MiB)) });
  const upload = envd.http("POST", "/files?path=half", { body, headers: octets, signal: abort.signal });
  await expect.poll(() => sandbox.files.exists("half")).toBe(true);

  abort.abort();

  await expect(upload).rejects.toThrow(/abort/);
  await sandbox.files.write("whole", "whole");
  expect(await sandbox.files.read("whole")).toBe("whole");
});

test("a download that the sandbox's end cuts short is an error", async ({ sandbox }) => {
  await sh(sandbox, "truncate -s 1G sparse");
  const download = await sandbox.files.read("sparse", { format: "stream" });

  await sandbox.kill();

  await expect(download.pipeTo(new WritableStream())).rejects.toThrow(/terminated/);
});

test.for([
  { range: "bytes=2-4", body: "234", contentRange: "bytes 2-4/10" },
  { range: "bytes=7-", body: "789", contentRange: "bytes 7-9/10" },
  { range: "bytes=-2", body: "89", contentRange: "bytes 8-9/10" },
  { range: "bytes=8-99", body: "89", contentRange: "bytes 8-9/10" },
])("Range: $range gives part of a file", async ({ range, body, contentRange }, { sandbox, envd }) => {
  await sandbox.files.write("digits", "0123456789");

  const reply = await envd.http("GET", "/files?path=digits", { headers: { Range: range } });

  expect(reply).toMatchObject({ status: 206, body });
  expect(reply.headers.get("Content-Range")).toBe(contentRange);
});

test("a range past the end is not satisfiable", async ({ sandbox, envd }) => {
  await sandbox.files.write("digits", "0123456789");

  const reply = await envd.http("GET", "/files?path=digits", { headers: { Range: "bytes=10-" } });

  expect(reply.status).toBe(416);
  expect(reply.headers.get("Content-Range")).toBe("bytes */10");
});

test("a broken upload is a 400", async ({ envd }) => {
  const upload = async (path, body, headers) => (await envd.http("POST", path, { body, headers })).status;
  const gzip = { ...octets, "Content-Encoding": "gzip" };
  const multipart = { "Content-Type": "multipart/form-data; boundary=edge" };
  const part = (name) =>
    `--edge\r\nContent-Disposition: form-data; name="file"; filename="${name}"\r\n\r\ndata\r\n`;

  expect({
    noPath: await upload("/files", "data", octets),
    notGzip: await upload("/files?path=a", "data", gzip),
    cutGzip: await upload("/files?path=a", gzipSync(randomBytes(9000)).subarray(0, 4000), gzip),
    noBoundary: await upload("/files?path=a", "data", { "Content-Type": "multipart/form-data" }),
    cutMultipart: await upload("/files", part("a"), multipart),
    samePathTwice: await upload("/files", `${part("b")}${part("b")}--edge--\r\n`, multipart),
  }).toEqual({
    noPath: 400,
    notGzip: 400,
    cutGzip: 400,
    noBoundary: 400,
    cutMultipart: 400,
    samePathTwice: 400,
  });
});

test("compose joins files in the order given, and removes the parts", async ({ sandbox, envd }) => {
  const compose = (sources, destination) =>
    envd.http("POST", "/files/compose", { json: { source_paths: sources, destination } });
  await sh(sandbox, "printf one > a; printf two > b; printf three > c");

  expect(await compose(["b", "/home/user/a"], "out/joined")).toMatchObject({
    status: 200,
    body: { path: "/home/user/out/joined" },
  });
  expect(await sh(sandbox, "cat out/joined; stat -c ' %U' out/joined")).toBe("twoone user");

  expect(await compose(["c", "missing"], "out/joined")).toMatchObject({ status: 404 });
  expect(await compose([], "out/joined")).toMatchObject({ status: 400 });
  expect(await sandbox.files.read("out/joined")).toBe("twoone");

  await compose(["out/joined", "c"], "out/joined");
  expect(await sh(sandbox, "find * -type f; cat out/joined")).toBe("out/joined\ntwoonethree");
});
