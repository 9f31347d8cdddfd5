import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { createOn, envdOf } from "../support/fixtures.ts";
import { signalRuntime, MiB, peakResidentMiB } from "../support/host.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { failureOf, sh } from "../support/shell.ts";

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

const MULTIPART = { "Content-Type": "multipart/form-data; boundary=cut" };
/** Less than a stream buffers, so that one such file never makes its parser wait. */
const SMALL_BYTES = 15_000;
const smallPart = (index) =>
  `--cut\r\nContent-Disposition: form-data; name="file"; filename="many/${index}"\r\n\r\n${"x".repeat(SMALL_BYTES)}\r\n`;

test("an upload of many small files waits for a sandbox that is slow to take them", async ({
  sandbox,
  envd,
}) => {
  const [mostFiles, abort] = [8000, new AbortController()];
  let sent = 0;
  const body = new ReadableStream({
    pull(source) {
      if (sent < mostFiles) source.enqueue(Buffer.from(smallPart(sent++)));
    },
  });

  signalRuntime(sandbox.sandboxId, "SIGSTOP");
  const upload = failureOf(envd.http("POST", "/files", { body, headers: MULTIPART, signal: abort.signal }));
  try {
    for (let before = -1; sent < 10 || sent > before; await sleep(500)) before = sent;
    expect(sent * SMALL_BYTES).toBeLessThan(64 * MiB);
  } finally {
    signalRuntime(sandbox.sandboxId, "SIGCONT");
  }

  await expect.poll(() => sandbox.files.exists("many/10")).toBe(true);
  abort.abort();
  await upload;
});

test("an upload of many small files arrives whole, and is not gathered in the server", async ({
  startServer,
}) => {
  const server = await startServer();
  const sandbox = await createOn(server);
  const before = peakResidentMiB(server.pid);
  const count = IS_LONG_RUN ? 8000 : 300;
  const body = `${Array.from({ length: count }, (_, index) => smallPart(index)).join("")}--cut--\r\n`;

  const reply = await envdOf(server, sandbox).http("POST", "/files", { body, headers: MULTIPART });

  expect(reply.body).toHaveLength(count);
  expect(await sh(sandbox, "cat many/* | wc -c")).toBe(String(count * SMALL_BYTES));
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
