import { expect } from "vitest";
import { createOn, envdOf, test } from "../support/fixtures.ts";
import { MiB, peakResidentMiB } from "../support/host.ts";
import { sh } from "../support/shell.ts";

test("downloads that are not being read hold up no other kind of call", async ({ sandbox }) => {
  await sh(sandbox, `head -c ${8 * MiB} /dev/urandom > source`);
  const sources = await Promise.all(
    Array.from({ length: 64 }, () => sandbox.files.read("source", { format: "stream" })),
  );

  await sandbox.files.write("copy", sources.pop());

  expect(await sandbox.files.exists("copy")).toBe(true);
  await sh(sandbox, "cmp source copy");
  await Promise.all(sources.map((source) => source.cancel()));
});

test("large listings are not gathered in the server", async ({ startServer }) => {
  const server = await startServer();
  const envd = envdOf(server, await createOn(server));
  const before = peakResidentMiB(server.pid);

  const list = async () =>
    (await envd.call("filesystem.Filesystem/ListDir", { path: "/usr", depth: 20 })).body.entries.length;
  const counts = await Promise.all(Array.from({ length: 8 }, list));

  expect(Math.min(...counts)).toBeGreaterThan(10_000);
  expect(peakResidentMiB(server.pid) - before).toBeLessThan(150);
});

test("an upload of many small files is not gathered in the server", async ({ startServer }) => {
  const server = await startServer();
  const sandbox = await createOn(server);
  const before = peakResidentMiB(server.pid);
  const part = (index) =>
    `--cut\r\nContent-Disposition: form-data; name="file"; filename="many/${index}"\r\n\r\n${"x".repeat(15_000)}\r\n`;
  const body = `${Array.from({ length: 8000 }, (_, index) => part(index)).join("")}--cut--\r\n`;

  const headers = { "Content-Type": "multipart/form-data; boundary=cut" };
  const reply = await envdOf(server, sandbox).http("POST", "/files", { body, headers });

  expect(reply.body).toHaveLength(8000);
  expect(await sh(sandbox, "cat many/* | wc -c")).toBe(String(8000 * 15_000));
  expect(peakResidentMiB(server.pid) - before).toBeLessThan(100);
});

test("an upload with no part named file is refused", async ({ envd }) => {
  const body = new FormData();
  body.append("upload", new Blob(["text"]), "a.txt");

  expect(await envd.http("POST", "/files?path=a.txt", { body })).toMatchObject({ status: 400 });
});

test("a small disk holds a file for each of its blocks", async ({ create }) => {
  const sandbox = await create({ diskSizeMB: 64 });

  expect(await sh(sandbox, "mkdir d && cd d && seq 12000 | xargs touch && ls | wc -l")).toBe("12000");
});
